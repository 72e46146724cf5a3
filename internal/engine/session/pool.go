package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// anyTTL is the TTL of a session that is opened for no claim. It is baton's
// default, so that claims are likely to use it afterwards.
const anyTTL = 10 * time.Second

var errClosed = errors.New("the store is closed")

// A Config describes a store.
type Config[S Session] struct {
	// Open starts a session. The context bounds the opening only.
	Open func(ctx context.Context, ttl time.Duration) (S, error)

	// CheckCost is how many nodes Queue reads for what it costs Check to read
	// one.
	CheckCost int

	// Grace is the wait after the store is seen to have lost data.
	Grace time.Duration

	// Marks says that a node cannot leave its session, so a delayed release only
	// marks it. Queue does not show the mark. Check and Await remove a node whose
	// delay is over.
	Marks bool

	// Size, if set, is how much of a session a claim takes. A session has room
	// for MaxSize, and claims spread over up to MaxSessions for each TTL.
	Size                 func(driver.Claim) int
	MaxSize, MaxSessions int
}

// A Pool keeps one client's sessions and claims. It has the methods of a
// driver.Driver that deal with claims.
type Pool[S Session] struct {
	config  Config[S]
	workers *storekit.Workers

	// mu also guards what changes in sessions, queues and claims. It is
	// released with unlock.
	mu       sync.Mutex
	current  map[time.Duration][]*sharedSession[S] // the sessions that take new claims, by TTL
	opening  map[time.Duration]*attempt
	claims   map[string]*claim[S] // by ID
	notices  []notice             // for unlock to send
	graceEnd time.Time            // of the wait after the store was seen to forget claims
}

type notice struct {
	notify func(driver.Notice)
	driver.Notice
}

// An attempt is a request whose result several calls share.
type attempt struct {
	sent  time.Time
	done  chan struct{}
	until time.Time
	err   error
}

func newAttempt() *attempt { return &attempt{sent: time.Now(), done: make(chan struct{})} }

func (a *attempt) finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *attempt) wait(ctx context.Context) error {
	if !a.finished() {
		select {
		case <-a.done:
		case <-ctx.Done():
		}
	}
	if a.finished() { // its error says more than the context's
		return a.err
	}
	return ctx.Err()
}

// NewPool returns a pool that opens sessions as it needs them.
func NewPool[S Session](config Config[S]) *Pool[S] {
	return &Pool[S]{
		config: config, workers: storekit.NewWorkers(), claims: map[string]*claim[S]{},
		current: map[time.Duration][]*sharedSession[S]{}, opening: map[time.Duration]*attempt{},
	}
}

// unlock releases the mutex, and sends the notices that arose under it.
func (p *Pool[S]) unlock() {
	notices := p.notices
	p.notices = nil
	p.mu.Unlock()
	for _, n := range notices {
		n.notify(n.Notice)
	}
}

// With runs requests that belong to no claim, on some session. It may run them
// twice.
func (p *Pool[S]) With(ctx context.Context, requests func(S) error) error {
	ttl := anyTTL
	p.mu.Lock()
	for open := range p.current {
		ttl = open
	}
	p.unlock()
	s, err := p.acquire(ctx, ttl, 0, func(s *sharedSession[S]) error { return requests(s.session) })
	if err == nil {
		s.leave(0)
	}
	return err
}

// acquire returns a session on which first has succeeded, and counts the caller
// as its user. A session may have expired while it was idle, so then it tries
// one more.
func (p *Pool[S]) acquire(ctx context.Context, ttl time.Duration, size int, first func(*sharedSession[S]) error) (*sharedSession[S], error) {
	for again := true; ; again = false {
		s, err := p.join(ctx, ttl, size)
		if err != nil {
			return nil, err
		}
		if err = first(s); err == nil {
			return s, nil
		}
		expired := s.endIfExpired(err)
		p.mu.Lock()
		// A server that has lost its data never answers an old session again.
		if now := time.Now(); !storekit.IsFinal(err) && now.After(s.until) && now.Sub(s.opened) > ttl {
			s.retireLocked()
		}
		s.leaveLocked(size)
		p.unlock()
		if !expired || !again {
			return nil, err
		}
	}
}

// join makes the caller a user of a session that has room, and opens one if
// there is none.
func (p *Pool[S]) join(ctx context.Context, ttl time.Duration, size int) (*sharedSession[S], error) {
	for {
		p.mu.Lock()
		s, err := p.joinLocked(ttl, size)
		if s != nil || err != nil {
			p.unlock()
			return s, err
		}
		a, underWay := p.opening[ttl]
		if !underWay {
			a = newAttempt()
			p.opening[ttl] = a
		}
		p.unlock()
		if !underWay {
			p.open(ctx, ttl, a)
		}
		if err := a.wait(ctx); err != nil {
			return nil, err
		}
	}
}

func (p *Pool[S]) joinLocked(ttl time.Duration, size int) (*sharedSession[S], error) {
	if p.Life().Err() != nil {
		return nil, errClosed
	}
	claims := 0
	for _, s := range p.current[ttl] {
		if s.size+size <= p.config.MaxSize {
			s.users++
			s.size += size
			return s, nil
		}
		claims += s.users
	}
	if size > 0 && len(p.current[ttl]) >= p.config.MaxSessions {
		return nil, fmt.Errorf("%w: this client's %d sessions are full, with %d claims; hold fewer locks at once, or use shorter names",
			driver.ErrRefused, p.config.MaxSessions, claims)
	}
	return nil, nil
}

func (p *Pool[S]) open(ctx context.Context, ttl time.Duration, a *attempt) {
	defer close(a.done)
	opened, err := p.config.Open(ctx, ttl)
	a.err = err

	p.mu.Lock()
	delete(p.opening, ttl)
	closed := false
	if err == nil {
		s := newSharedSession(p, opened, ttl)
		if closed = !p.workers.Go(s.runReaper); !closed {
			p.current[ttl] = append(p.current[ttl], s)
		}
	}
	p.unlock()
	if closed {
		opened.Close(true)
	}
}

// NoteLoss starts the wait, because the store has lost data.
func (p *Pool[S]) NoteLoss() {
	p.mu.Lock()
	defer p.unlock()
	p.startGraceLocked()
}

// Grace returns the rest of that wait, or nil.
func (p *Pool[S]) Grace() *driver.Grace {
	p.mu.Lock()
	defer p.unlock()
	return p.graceLocked()
}

// startGraceLocked tells every claim, since none of them may be about to get a reply.
func (p *Pool[S]) startGraceLocked() {
	p.graceEnd = time.Now().Add(p.config.Grace)
	if grace := p.graceLocked(); grace != nil {
		for _, c := range p.claims {
			c.notifyLocked(driver.Notice{Grace: grace})
		}
	}
}

func (p *Pool[S]) graceLocked() *driver.Grace {
	return storekit.GraceUntil(p.graceEnd, "the store has lost data, and may have forgotten locks (see failover_grace)")
}

// Life returns a context that ends at Close.
func (p *Pool[S]) Life() context.Context { return p.workers.Life() }

// Close stops the pool. A session that still has claims is left to expire.
func (p *Pool[S]) Close() { p.workers.Stop() }
