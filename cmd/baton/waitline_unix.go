//go:build unix

package main

import "golang.org/x/sys/unix"

// inForeground keeps a background job from drawing over the shell's prompt. A
// terminal that is not the controlling one has no foreground to respect.
func inForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp()
}
