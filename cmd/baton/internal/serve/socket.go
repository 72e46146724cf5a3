package serve

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
)

// Listen makes a Unix socket with a mode, in place of one on which nobody listens.
// It sets the umask for a moment, so call it before anything else makes files.
func Listen(path string, mode fs.FileMode) (net.Listener, error) {
	if longest := len(syscall.RawSockaddrUnix{}.Path) - 1; path == "" || len(path) > longest || strings.HasPrefix(path, "@") {
		// A name with "@" is in Linux's abstract namespace, where every user can connect.
		return nil, invalidf("socket: its path must have 1 to %d bytes, and not begin with @", longest)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	restore := hideNewFiles()
	listener, err := net.Listen("unix", path)
	restore()
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil //nolint:nilerr // it is absent, or listening fails with the cause
	}
	if info.Mode().Type() != fs.ModeSocket {
		return invalidf("socket: %s exists, and is not a socket", path)
	}
	other, err := net.Dial("unix", path)
	switch {
	case err == nil:
		_ = other.Close()
		return fmt.Errorf("the socket %s is in use by another server", path)
	case !errors.Is(err, errNobodyListens):
		return fmt.Errorf("the socket %s may be in use by another server: %w", path, err)
	}
	return os.Remove(path)
}
