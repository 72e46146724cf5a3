package session

import (
	"context"
	"errors"
	"sync"
	"time"
)

// anyTTL is the TTL of a session that is opened for no claim. It is baton's
// default, so that claims are likely to use it afterwards.
const anyTTL = 10 * time.Second

var errClosed = errors.New("the store is closed")

// A Pool keeps one client's sessions and claims. It has the methods of a
// driver.Driver that deal with claims.
type Pool[S Session] struct {
	open    func(ctx context.Context, ttl time.Duration) (S, error)
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// mu also guards the fields of leases, claims and watches that change.
	mu      sync.Mutex
	current map[time.Duration]*lease[S] // the sessions that take new claims, by TTL
	opening map[time.Duration]*attempt
	claims  map[string]*claim[S] // by ID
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
	select {
	case <-a.done:
	case <-ctx.Done():
	}
	if a.finished() { // its error says more than the context's
		return a.err
	}
	return ctx.Err()
}

// NewPool returns a pool that calls open when it needs a session. The context
// bounds the opening only.
func NewPool[S Session](open func(ctx context.Context, ttl time.Duration) (S, error)) *Pool[S] {
	p := &Pool[S]{
		open: open, current: map[time.Duration]*lease[S]{}, opening: map[time.Duration]*attempt{},
		claims: map[string]*claim[S]{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// With runs requests that belong to no claim, on some session. It may run them
// twice.
func (p *Pool[S]) With(ctx context.Context, requests func(S) error) error {
	ttl := anyTTL
	p.mu.Lock()
	for open := range p.current {
		ttl = open
	}
	p.mu.Unlock()
	l, err := p.acquire(ctx, ttl, func(l *lease[S]) error { return requests(l.session) })
	if err == nil {
		p.mu.Lock()
		l.unuse()
		p.mu.Unlock()
	}
	return err
}

// acquire returns a session on which first has succeeded, and counts the caller
// as its user. A session may have expired while it was idle, so then it tries
// one more.
func (p *Pool[S]) acquire(ctx context.Context, ttl time.Duration, first func(*lease[S]) error) (*lease[S], error) {
	for again := true; ; again = false {
		l, err := p.lease(ctx, ttl)
		if err != nil {
			return nil, err
		}
		if err = first(l); err == nil {
			return l, nil
		}
		expired := l.expired(err)
		p.mu.Lock()
		// A server that has lost its data never answers an old session again.
		if !refused(err) && time.Now().After(l.until) {
			l.retire()
		}
		l.unuse()
		p.mu.Unlock()
		if !expired || !again {
			return nil, err
		}
	}
}

func (p *Pool[S]) lease(ctx context.Context, ttl time.Duration) (*lease[S], error) {
	for {
		p.mu.Lock()
		l, a, closed := p.current[ttl], p.opening[ttl], p.ctx.Err() != nil
		switch {
		case closed:
			p.mu.Unlock()
			return nil, errClosed
		case l != nil:
			l.users++
			p.mu.Unlock()
			return l, nil
		case a == nil:
			a = newAttempt()
			p.opening[ttl] = a
			p.mu.Unlock()
			p.start(ctx, ttl, a)
		default:
			p.mu.Unlock()
		}
		if err := a.wait(ctx); err != nil {
			return nil, err
		}
	}
}

// start opens the session for a TTL.
func (p *Pool[S]) start(ctx context.Context, ttl time.Duration, a *attempt) {
	defer close(a.done)
	s, err := p.open(ctx, ttl)
	a.err = err

	p.mu.Lock()
	delete(p.opening, ttl)
	closed := p.ctx.Err() != nil
	if err == nil && !closed {
		l := newLease(p, s, ttl)
		p.current[ttl] = l
		p.workers.Go(l.tend)
	}
	p.mu.Unlock()
	if err == nil && closed {
		s.Close(true)
	}
}

// Close stops the pool. A session that still has claims is left to expire.
func (p *Pool[S]) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.workers.Wait()
}
