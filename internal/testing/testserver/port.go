package testserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// Addr reserves a loopback address until the test ends.
//
// The port lies below the range that the kernel hands to outgoing connections,
// and a file lock keeps other test processes off it, so it stays free while a
// server starts or restarts.
func Addr(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("baton-test-ports-%d", os.Getuid()))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for range 1000 {
		port := strconv.Itoa(20000 + rand.IntN(4000))
		file, err := os.Create(filepath.Join(dir, port))
		if err != nil {
			t.Fatal(err)
		}
		addr := net.JoinHostPort("127.0.0.1", port)
		if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil && free(addr) {
			t.Cleanup(func() { _ = file.Close() })
			return addr
		}
		_ = file.Close()
	}
	t.Fatal("no free port")
	return ""
}

// free binds the address without listening, so that nothing can connect to it.
// ForkLock keeps the socket out of the children that other tests start.
func free(addr string) bool {
	tcp, err := net.ResolveTCPAddr("tcp4", addr)
	if err != nil {
		return false
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.Bind(fd, &syscall.SockaddrInet4{Port: tcp.Port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// Port returns the port of a host:port address.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
