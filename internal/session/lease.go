package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/baton/baton/driver"
)

const (
	// idleTime is how long a session without claims is kept for the next one.
	idleTime = time.Minute
	// reapTime is how long removals may fail before a session that has no
	// other use is left to expire, which removes the claims too.
	reapTime = time.Minute
	// reapPause is the time between two tries at a removal.
	reapPause = 100 * time.Millisecond
)

// A lease is a session with the claims that live on it.
type lease[S Session] struct {
	pool    *Pool[S]
	session S
	ttl     time.Duration
	ctx     context.Context // ends when the session is given up
	cancel  context.CancelFunc
	kick    chan struct{} // wakes tend

	users   int       // claims that are not known to be gone, and calls about none
	used    time.Time // when users last fell
	until   time.Time // the latest known life of the session
	renewal *attempt  // the latest
	retired bool      // it takes no new claims
	watches map[string]*watch[S]

	// doomed are claims to remove. strays were removed, but never seen: the
	// request that adds one may still be on its way, and would leave a node
	// that lives as long as the session.
	doomed map[*claim[S]]struct{}
	strays []driver.Release
}

func newLease[S Session](p *Pool[S], s S, ttl time.Duration) *lease[S] {
	l := &lease[S]{
		pool: p, session: s, ttl: ttl, kick: make(chan struct{}, 1), used: time.Now(), until: time.Now().Add(ttl),
		watches: map[string]*watch[S]{}, doomed: map[*claim[S]]struct{}{},
	}
	l.ctx, l.cancel = context.WithCancel(p.ctx)
	return l
}

// renew returns a time until which the session lives. It shares a recent
// renewal, even one that is still in flight. An older one may be stuck on a dead
// server, and does not hold up the next.
func (l *lease[S]) renew(ctx context.Context, began time.Time) (time.Time, error) {
	length := min(l.ttl, l.session.Timeout())
	for {
		l.pool.mu.Lock()
		a := l.renewal
		mine := a == nil || Left(a.sent.Add(length/8), began) <= 0 ||
			a.finished() && (a.err != nil || Left(a.until, began) < length*2/3)
		if mine {
			a = newAttempt()
			l.renewal = a
		}
		l.pool.mu.Unlock()

		if mine {
			a.until, a.err = l.session.Renew(ctx)
			l.pool.mu.Lock()
			if a.err == nil && a.until.After(l.until) {
				l.until = a.until
			}
			l.pool.mu.Unlock()
			close(a.done)
		}
		if err := a.wait(ctx); err != nil {
			return time.Time{}, err
		}
		if mine || Left(a.until, began) >= length*2/3 {
			return a.until, nil
		}
	}
}

// unuse needs the pool's mutex, as do retire and wake.
func (l *lease[S]) unuse() {
	l.users--
	l.used = time.Now()
	if l.retired {
		l.wake()
	}
}

func (l *lease[S]) retire() {
	if !l.retired {
		l.retired = true
		delete(l.pool.current, l.ttl)
		l.wake()
	}
}

func (l *lease[S]) wake() {
	select {
	case l.kick <- struct{}{}:
	default:
	}
}

// expired reports whether err says that the session has expired, and then gives
// it up and tells its claims.
func (l *lease[S]) expired(err error) bool {
	if !errors.Is(err, ErrExpired) {
		return false
	}
	for _, c := range l.giveUp() {
		c.Notify(driver.Notice{State: driver.Gone})
	}
	return true
}

// giveUp forgets the session's claims, and returns those that were live.
func (l *lease[S]) giveUp() (live []*claim[S]) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.retire()
	l.cancel()
	for _, c := range l.pool.claims {
		if c.lease == l {
			if !c.dropped {
				live = append(live, c)
			}
			c.forget()
		}
	}
	return live
}

// tend is the session's one goroutine. It removes what must go, and closes the
// session when it has no more use.
func (l *lease[S]) tend() {
	reaped := time.Now()
	for l.ctx.Err() == nil {
		pause := reapPause
		if l.reap() {
			reaped, pause = time.Now(), min(l.ttl/2, idleTime)
		}
		l.pool.mu.Lock()
		over := l.users == 0 && (l.retired || time.Since(l.used) > idleTime) ||
			l.users == len(l.doomed) && time.Since(reaped) > reapTime+min(l.ttl/2, idleTime)
		if over {
			l.retire()
		}
		l.pool.mu.Unlock()
		if over {
			break
		}
		select {
		case <-time.After(pause):
		case <-l.kick:
		case <-l.ctx.Done():
		}
	}
	l.pool.mu.Lock()
	l.retire()
	empty := l.users == 0
	l.pool.mu.Unlock()
	l.giveUp()
	l.session.Close(empty)
}

// reap reports whether it has removed all that must go.
func (l *lease[S]) reap() bool {
	l.pool.mu.Lock()
	doomed, strays := slices.Collect(maps.Keys(l.doomed)), l.strays
	l.pool.mu.Unlock()

	try := func(remove func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(l.ctx, min(max(l.ttl/2, time.Second), 5*time.Second))
		defer cancel()
		err := remove(ctx)
		return err == nil || l.expired(err)
	}
	for _, c := range doomed {
		if !try(c.remove) {
			return false
		}
	}
	for _, r := range strays {
		if !try(func(ctx context.Context) error { return l.session.Remove(ctx, r, "") }) {
			return false
		}
	}
	return true
}
