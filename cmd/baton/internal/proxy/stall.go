package proxy

import (
	"io"
	"net"
	"net/http"
	"slices"
	"time"
)

// The server's ReadTimeout and WriteTimeout would cut every long upload and
// stream. What is here drops a client only when it stops making progress.

// limitBodyStalls fails the read of a request's body after a silence of limit.
func limitBodyStalls(next http.Handler, limit time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			body := &watchedBody{ReadCloser: r.Body, control: http.NewResponseController(w), limit: limit}
			body.extend() // the server itself reads what a handler leaves
			r = r.WithContext(r.Context())
			r.Body = body
		}
		next.ServeHTTP(w, r)
	})
}

type watchedBody struct {
	io.ReadCloser
	control *http.ResponseController
	limit   time.Duration
	err     error
}

func (b *watchedBody) Read(p []byte) (n int, _ error) {
	// At the body's end the server clears the deadline and listens for a
	// hang-up. A new deadline would pass for one.
	if b.err == nil {
		b.extend()
		n, b.err = b.ReadCloser.Read(p)
	}
	return n, b.err
}

func (b *watchedBody) extend() { _ = b.control.SetReadDeadline(time.Now().Add(b.limit)) }

// A watchedListener's connections fail a write that the client does not take.
type watchedListener struct {
	*net.TCPListener
	limit time.Duration
}

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return watchedConn{conn, l.limit}, nil
}

// halfCloser leaves out TCPConn's ReadFrom, which would go round Write.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

type watchedConn struct {
	halfCloser
	limit time.Duration
}

func (c watchedConn) Write(p []byte) (total int, _ error) {
	for part := range slices.Chunk(p, 64<<10) {
		_ = c.SetWriteDeadline(time.Now().Add(c.limit))
		n, err := c.halfCloser.Write(part)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}
