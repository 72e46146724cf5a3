package serve

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
)

const (
	// maxUnsent is how much output may wait before the server stops reading from its client.
	maxUnsent = 1 << 20
	// smallResult is so small that every open request may have one waiting.
	smallResult = 1 << 10
	// maxRereads is how many dropped replays are read again at one time.
	maxRereads = 8
)

// A conn is one client's connection. mu also guards its requests.
type conn struct {
	server *Server
	out    io.Writer

	mu      sync.Mutex
	changed sync.Cond // when a write has returned, or the last request has ended
	open    map[int64]*request
	claims  int
	closed  bool   // it takes no new requests
	hangUp  func() // if it is set, it is called when no request is open

	unsent  reply
	renewed []*request // their lines are made last, so that a slow reader gets only the latest
	writing bool

	turn chan struct{} // has an element for each replay that was dropped and is read again
}

func (s *Server) newConn(out io.Writer) *conn {
	c := &conn{server: s, out: out, open: map[int64]*request{}, turn: make(chan struct{}, maxRereads)}
	c.changed.L = &c.mu
	c.unsent = c.unsent.begin("hello", 0).number("version", version).
		number("max-claims", maxClaims).number("max-line", maxLine).end()
	return c
}

// serve goes on after a failed write. Only the end of the input says that the client's work has stopped.
func (c *conn) serve(in *bufio.Reader) {
	go c.flush()
	for {
		l, err := readLine(in)
		if err != nil {
			break
		}
		if l.verb != "" {
			c.handle(&l)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.open {
		r.abandonLocked()
	}
	for len(c.open) > 0 || c.writing || len(c.unsent) > 0 {
		c.changed.Wait()
	}
}

func (c *conn) handle(l *line) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.dispatchLocked(l); err != nil {
		id := l.id
		if c.open[id] != nil { // its own ID would make this the request's final line
			id, err = 0, fmt.Errorf("request %d: %w", id, err)
		}
		c.unsent = c.unsent.outcome(id, err)
		c.flushSoonLocked()
	}
	for len(c.unsent) > maxUnsent {
		c.changed.Wait()
	}
}

func (c *conn) dispatchLocked(l *line) error {
	if l.id == 0 {
		return l.err
	}
	switch l.verb {
	case "lock":
		return c.lockLocked(l)
	case "once":
		return c.onceLocked(l)
	case "forget":
		return c.forgetLocked(l)
	case "unlock", "cancel", "done", "failed", "unsure":
		if r := c.open[l.id]; r != nil {
			return r.continueLocked(l)
		}
		return errUnknown
	}
	return fmt.Errorf("%w: there is no verb %.40q in version %d", errors.ErrUnsupported, l.verb, version)
}

// openLocked opens the request of a line whose fields have been taken.
func (c *conn) openLocked(l *line, names []string) (*request, context.Context, error) {
	switch err := l.check(); {
	case err != nil:
		return nil, nil, err
	case c.open[l.id] != nil:
		return nil, nil, invalidf("ID: it is in use")
	case c.closed:
		return nil, nil, errStopping
	case c.claims+len(names) > maxClaims:
		return nil, nil, errTooMany
	}
	r := &request{conn: c, id: l.id, isLock: l.verb == "lock", parts: make([]part, len(names))}
	for i, name := range names {
		r.parts[i].name = name
	}
	var ctx context.Context
	ctx, r.cancel = context.WithCancelCause(context.WithValue(context.Background(), requestKey{}, r))
	c.open[r.id] = r
	c.claims += len(names)
	return r, ctx, nil
}

// finish sends a request's final line.
func (c *conn) finish(r *request, final reply) {
	c.mu.Lock()
	c.finishLocked(r, final)
	c.mu.Unlock()
	c.flush()
}

func (c *conn) finishLocked(r *request, final reply) {
	r.state = ending
	delete(c.open, r.id)
	c.claims -= len(r.parts)
	c.unsent = append(c.unsent, final...)
	c.noteIdleLocked()
}

func (c *conn) noteIdleLocked() {
	if len(c.open) == 0 && c.hangUp != nil {
		c.closed = true // a line that is already read must not get a grant that the hang-up then releases
		c.hangUp()
	}
}

// whenIdle calls hangUp as soon as no request is open.
func (c *conn) whenIdle(hangUp func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hangUp = hangUp
	c.noteIdleLocked()
}

// stopTaking refuses new requests and ends the waits. Holds go on.
func (c *conn) stopTaking() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.unsent = true, c.unsent.begin("closing", 0).end()
	c.flushSoonLocked()
	for _, r := range c.open {
		if r.state == waiting {
			r.cancel(errStopping)
		}
	}
}

// replay sends a stored result. Unless it must, it drops a large one that the client is not ready for.
func (c *conn) replay(r *request, result []byte, must bool) (sent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !must && len(result) > smallResult && len(c.unsent) > maxUnsent {
		return false
	}
	c.finishLocked(r, reply(nil).begin("result", r.id).text("value", string(result)).end())
	c.flushSoonLocked()
	return true
}

// awaitReader returns when the client has read what was waiting, to a few callers at a time.
func (c *conn) awaitReader() (endTurn func()) {
	c.turn <- struct{}{}
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.unsent) > maxUnsent {
		c.changed.Wait()
	}
	return sync.OnceFunc(func() { <-c.turn })
}

// flush writes until nothing is unsent, unless another goroutine is doing that.
// It blocks for as long as the client does not read.
func (c *conn) flush() {
	c.mu.Lock()
	busy := c.writing
	c.writing = true
	c.mu.Unlock()
	if !busy {
		c.write()
	}
}

// flushSoonLocked is flush for a caller that must not block.
func (c *conn) flushSoonLocked() {
	if !c.writing {
		c.writing = true
		go c.write()
	}
}

func (c *conn) write() {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	for len(c.unsent) > 0 || len(c.renewed) > 0 {
		lines := c.unsent
		for _, r := range c.renewed {
			lines = r.addRenewalLocked(lines)
		}
		c.unsent, c.renewed = nil, nil
		c.changed.Broadcast()
		c.mu.Unlock()
		_, _ = c.out.Write(lines) // see serve
		c.mu.Lock()
	}
	c.writing = false
}
