//go:build unix

package main

import (
	"errors"

	"golang.org/x/sys/unix"
)

// inForeground keeps a background job from drawing over the shell's prompt. A
// terminal that is not the controlling one has no foreground to respect.
func inForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp()
}

// onReaderGone calls fn when nobody reads stdout any more, as after "| head -1".
// A write would show that only at the next change, which may never come.
func onReaderGone(fn func()) {
	stdout := []unix.PollFd{{Fd: int32(unix.Stdout)}}
	go func() {
		_, err := unix.Poll(stdout, -1)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(stdout, -1)
		}
		if stdout[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			fn()
		}
	}()
}
