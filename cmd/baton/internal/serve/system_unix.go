//go:build unix

package serve

import (
	"io/fs"
	"os"
	"syscall"
)

const errNobodyListens = syscall.ECONNREFUSED

func hideNewFiles() (restore func()) {
	old := syscall.Umask(0o177)
	return func() { syscall.Umask(old) }
}

// Streams returns standard input and output. A pipe or a socket is left to Go's poller, so
// that a request runs on the thread that has read it, and need not wake another.
func Streams() (in, out *os.File) { return polled(os.Stdin), polled(os.Stdout) }

func polled(f *os.File) *os.File {
	info, err := f.Stat()
	if err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return f
	}
	fd, err := syscall.Dup(int(f.Fd()))
	if err != nil {
		return f
	}
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true) // or else it blocks, which only takes longer
	return os.NewFile(uintptr(fd), f.Name())
}
