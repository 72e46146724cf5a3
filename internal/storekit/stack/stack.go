// Package stack spares new goroutines the cost of growing step by step.
package stack

import "runtime"

// Grow makes room for a store's client while the stack is still short. It would
// otherwise be copied several times on the way down, for each lock.
//
//go:noinline
func Grow() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}
