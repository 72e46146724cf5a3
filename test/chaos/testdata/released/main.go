// The worker, built against the released commit. The test copies its package
// into the directory of this file's copy.
package main

import "github.com/baton/baton/program/worker"

func main() { worker.Main(nil) }
