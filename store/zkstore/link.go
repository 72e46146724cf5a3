package zkstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/internal/engine/session"
	"github.com/baton/baton/internal/storekit"
)

// redialPause is the time between two rounds of the servers.
const redialPause = 50 * time.Millisecond

var errCut = errors.New("the session is closed")

// A link is the network under one session. Sitting there lets it do what the
// client library has no call for: learn the time-out that the server gave, leave
// a silent server well within it, stay away from a new session once this one has
// expired, and hang up without ending the session.
type link struct {
	store   *Store
	servers []string
	workers *storekit.Workers
	ctx     context.Context // the workers' life: ends, with the reason, when the session is over
	next    int             // the server to dial; only the library's loop uses it

	mu       sync.Mutex
	timeout  time.Duration
	socket   *socket
	up       chan struct{} // closed while connected
	failures int           // dials since the last good one
	failure  error
	hungUp   bool      // a server has closed a connection
	full     bool      // one has done so before the client said anything
	opened   bool      // it has had a session
	heard    time.Time // when a server last sent something
}

func newLink(s *Store, servers []string, ttl time.Duration) *link {
	l := &link{store: s, servers: servers, timeout: ttl, next: rand.IntN(len(servers)), up: make(chan struct{})}
	l.workers = storekit.NewWorkers()
	l.ctx = l.workers.Life()
	return l
}

// Init is part of zk.HostProvider, as are Len, Connected and Next. The library's
// own resolves names once, and sleeps for a second after each round.
func (l *link) Init([]string) error { return nil }
func (l *link) Len() int            { return len(l.servers) }
func (l *link) Connected()          {}

// Next sends the library to sleep once the session is over, until it is closed.
func (l *link) Next() (server string, sleep bool) {
	l.next = (l.next + 1) % l.Len()
	return l.servers[l.next], l.ctx.Err() != nil
}

// Printf is zk.Logger. Failures reach the caller as errors instead.
func (l *link) Printf(string, ...any) {}

// Timeout is the session's time-out on whichever server gives the least.
func (l *link) Timeout() time.Duration { return l.store.vetting.limit(l.granted()) }

// granted is the time-out that was asked for, until a server has spoken.
func (l *link) granted() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.timeout
}

// silenceLimit is how long a server may be silent, though heartbeats are sent to it.
func (l *link) silenceLimit() time.Duration {
	return min(max(l.Timeout()/4, 2*time.Second), 10*time.Second)
}

func (l *link) dial(_, address string, _ time.Duration) (net.Conn, error) {
	l.mu.Lock()
	failures, failure, opened, hungUp, full := l.failures, l.failure, l.opened, l.hungUp, l.full
	l.failures++
	silent := opened && time.Since(l.heard) > l.timeout
	l.mu.Unlock()
	if silent {
		// No claim is good any more. If only the replies are lost, each new
		// greeting would renew the session, and keep its nodes for ever.
		l.workers.End(session.ErrExpired)
	}
	if failures > 0 && failures%l.Len() == 0 {
		// A second round finds out why a server hung up.
		if !opened && (failures > l.Len() || !hungUp) {
			if full {
				failure = errFull
			}
			l.workers.End(explain(failure))
		}
		storekit.Pause(l.ctx, redialPause)
	}
	if l.ctx.Err() != nil {
		return nil, errCut
	}
	began := time.Now()
	conn, err := l.store.dial(l.ctx, address, l.silenceLimit(), !opened && failures >= l.Len())
	if err != nil {
		l.fail(err)
		return nil, err
	}
	s := &socket{Conn: conn, link: l, dialed: began}
	s.unhook = context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	l.mu.Lock()
	defer l.mu.Unlock()
	l.socket = s
	return s, nil
}

// online reports whether a server has taken the session since the last dial.
func (l *link) online() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failures == 0
}

func (l *link) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failLocked(err)
}

func (l *link) failLocked(err error) {
	l.failure, l.hungUp, l.full = err, l.hungUp || isHangUp(err), l.full || errors.Is(err, errFull)
}

// observe runs in the library's loop, so before that dials again.
func (l *link) observe(state zk.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch state {
	case zk.StateHasSession:
		if l.timeout, l.failures = l.socket.timeout(), 0; !l.opened {
			l.opened = true
			close(l.up)
		}
	case zk.StateExpired:
		l.workers.End(session.ErrExpired)
	case zk.StateDisconnected:
		select {
		case <-l.up:
			l.up = make(chan struct{})
		default:
		}
	default:
	}
}

// rejoined lets requests through again after a reconnect. They wait until the
// library has sent its watches again, because it reads its last zxid for that
// without a lock, and a reply would change it.
func (l *link) rejoined() {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.up:
	default:
		close(l.up)
	}
}

// connected waits for a server, and returns the connection to it.
func (l *link) connected(ctx context.Context) (*socket, error) {
	l.mu.Lock()
	up := l.up
	l.mu.Unlock()
	select {
	case <-up:
	case <-l.ctx.Done():
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ctx.Err() != nil:
		return nil, context.Cause(l.ctx)
	case ctx.Err() != nil && l.failures > 0 && l.failure != nil:
		return nil, fmt.Errorf("zookeeper: not connected: %w", l.failure)
	}
	return l.socket, ctx.Err()
}

// A socket is one connection of a session.
type socket struct {
	net.Conn
	link    *link
	dialed  time.Time
	unhook  func() bool
	greeted bool   // the client's greeting is written, so requests follow
	head    []byte // the first bytes of the server's greeting
	beats   []beat // guarded by the link's mutex
}

const (
	// headSize covers the greeting's length, protocol version and time-out.
	headSize = 12
	// opSetWatches is a request's type, which follows its length and its ID.
	opSetWatches = 101
)

func (s *socket) timeout() time.Duration {
	return time.Duration(binary.BigEndian.Uint32(s.head[headSize-4:])) * time.Millisecond
}

func (s *socket) Read(p []byte) (int, error) {
	_ = s.Conn.SetReadDeadline(time.Now().Add(s.link.silenceLimit()))
	n, err := s.Conn.Read(p)
	s.head = append(s.head, p[:min(n, headSize-len(s.head))]...)
	if err == nil && len(s.head) >= 4 && binary.BigEndian.Uint32(s.head) > 1024 {
		// The library would allocate that much.
		n, err = 0, errors.New("the answer is not ZooKeeper's")
	}
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if err != nil {
		s.link.failLocked(err)
	} else {
		s.link.heard = time.Now()
	}
	return n, err
}

// SetReadDeadline ignores the library's, since Read sets its own.
func (s *socket) SetReadDeadline(time.Time) error { return nil }

func (s *socket) Write(p []byte) (int, error) {
	if s.link.ctx.Err() != nil {
		return 0, errCut
	}
	n, err := s.Conn.Write(p)
	if err != nil {
		s.link.fail(err)
	} else if s.greeted && len(p) >= 12 && binary.BigEndian.Uint32(p[8:]) == opSetWatches {
		s.link.rejoined()
	}
	s.greeted = true
	return n, err
}

func (s *socket) Close() error {
	s.unhook()
	return s.Conn.Close()
}
