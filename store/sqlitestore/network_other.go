//go:build !darwin && !freebsd

package sqlitestore

import "os"

// fileSystem returns nothing on a system that lacks Linux's list of mounts.
func fileSystem(path string) string {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	return mountedType(string(mounts), path)
}
