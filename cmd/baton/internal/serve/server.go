// Package serve gives one Locker to programs in other languages, in the protocol of
// docs/protocol.md.
//
// Each connection has one goroutine that reads. A request has a goroutine while it waits
// or talks to the store, and a hold of one name has none. Whoever has a line to send
// writes it, and with it those that others have added meanwhile.
package serve

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/once"
)

const (
	version   = 1
	maxClaims = 20_000 // on one connection
	maxNames  = 100    // of one lock

	// drainTime is how long a server that is stopping still takes requests from
	// connections that have some open: work under one lock may need another.
	drainTime = 10 * time.Second
)

// A Server serves any number of connections.
type Server struct {
	locker *baton.Locker
	ttl    time.Duration

	mu     sync.Mutex
	guards map[guardOptions]*once.Guard
}

// New returns a Server whose Locker has this TTL and these other defaults.
func New(d driver.Driver, ttl time.Duration, defaults ...baton.Option) (*Server, error) {
	locker, err := baton.New(d, append(defaults, baton.TTL(ttl), baton.Observe(observe))...)
	if err != nil {
		return nil, err
	}
	return &Server{locker: locker, ttl: ttl, guards: map[guardOptions]*once.Guard{}}, nil
}

// Close closes the Locker and its driver.
func (s *Server) Close() error { return s.locker.Close() }

// Serve serves one client until its input ends, and then ends its open requests.
func (s *Server) Serve(in io.Reader, out io.Writer) { s.newConn(out).serve(bufio.NewReader(in)) }

// Accept serves a listener's clients until ctx ends. It then closes the listener, and
// returns when every connection has drained.
func (s *Server) Accept(ctx context.Context, listener net.Listener) {
	var conns sync.WaitGroup
	defer conns.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		client, err := listener.Accept()
		switch {
		case err == nil:
			conns.Go(func() { s.serveSocket(ctx, client) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of files, until a client leaves
			storekit.Pause(ctx, 100*time.Millisecond)
		}
	}
}

func (s *Server) serveSocket(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	c := s.newConn(client)
	defer context.AfterFunc(ctx, func() {
		c.whenIdle(func() {
			_ = client.SetReadDeadline(time.Now())
			_ = client.SetWriteDeadline(time.Now().Add(drainTime))
		})
		time.AfterFunc(drainTime, c.stopTaking)
	})()
	c.serve(bufio.NewReader(client))
}
