package chaos

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// An address leads to one server at a time. When it moves, open connections stay
// where they are, as with a name in the DNS.
type address struct {
	addr   string
	server atomic.Pointer[testserver.Process]
}

func newAddress(t testing.TB, server *testserver.Process) *address {
	a := &address{addr: testserver.Addr(t)}
	a.server.Store(server)
	listener, err := net.Listen("tcp", a.addr)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go a.serve(client)
		}
	}()
	return a
}

func (a *address) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", a.server.Load().Addr)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
