package sqlstore

import (
	"cmp"
	"context"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// A Limited is a Database whose server has only so many connections, which the
// application needs too.
type Limited interface {
	// Limits returns each limit that applies to this client.
	Limits(ctx context.Context) ([]Limit, error)
	// CloseIdle closes the pool's idle connections, all but keep. It is never
	// called for a borrowed pool.
	CloseIdle(ctx context.Context, keep int)
}

// A Limit is the most connections that a server, a database or a role may have.
type Limit struct {
	Most int64 // zero or less for no limit
	Used int64 // this client's included, or Hidden
}

// Hidden is the [Limit.Used] of a pooler, which does not tell how many clients it has.
const Hidden = -1

// A crowding says who keeps a connection between requests. A busy client always does.
type crowding int

const (
	roomy   crowding = iota // under a third of the connections are in use: a waiter may listen on another
	fair                    // up to half: everybody
	crowded                 // up to three quarters: holders, and waiters whose turn is near
	tight                   // holders
)

func (l Limit) crowding() crowding {
	switch {
	case l.Used == Hidden:
		return crowded
	case l.Most <= 0 || 3*(l.Used+1) <= l.Most:
		return roomy
	case 2*l.Used <= l.Most:
		return fair
	case 4*l.Used <= 3*l.Most:
		return crowded
	}
	return tight
}

const (
	// usageAge is how long a look at the limits is good for.
	usageAge = 5 * time.Second
	// longestRush is how long a new client waits for others to give their connections back.
	longestRush = 5 * time.Second
	// fewConnections is a limit that a client's own connection nearly fills.
	fewConnections = 4
	// renewalPeriod is the longest that the core lets a claim go without a renewal.
	renewalPeriod = storekit.DefaultGrace / 3
)

// A usage is the limit that is nearest to being reached.
type usage struct {
	Limit
	scarcest int64 // the smallest limit that is over half used; zero if none is known to be
	read     time.Time
}

func newUsage(limits []Limit) *usage {
	u := &usage{read: time.Now()}
	for _, l := range limits {
		if l.crowding() > u.crowding() {
			u.Limit = l
		}
		if l.crowding() > fair {
			u.scarcest = min(l.Most, cmp.Or(u.scarcest, l.Most))
		}
	}
	return u
}

// readUsage returns the latest usage. A server that refuses to tell is taken to have room.
func (s *Store) readUsage(ctx context.Context, a *access) *usage {
	u := a.usage.Load()
	if u != nil && time.Since(u.read) < usageAge {
		return u
	}
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	var limits []Limit
	err := s.request(ctx, a.db, func(ctx context.Context, db Database) (err error) {
		limits, err = db.(Limited).Limits(ctx)
		return err
	})
	next := newUsage(limits)
	if err != nil && !storekit.IsFinal(err) {
		if next.Limit = (Limit{Used: Hidden}); u != nil { // until it is known, the server may well be full
			next.Limit, next.scarcest = u.Limit, u.scarcest
		}
	}
	a.crowded.Store(next.crowding() > fair)
	if a.usage.Store(next); next.crowding() > fair {
		a.stopListening()
	}
	return next
}

// sitOutRush holds a new client back, with no connection, while the server is nearly full
// and that is changing. Hundreds that start together would otherwise take the rest.
func (s *Store) sitOutRush(ctx context.Context) {
	a := s.access[Primary(s)]
	db, limited := a.db.(Limited)
	if !limited || s.closeOwn == nil {
		return
	}
	end := time.Now().Add(longestRush)
	if deadline, ok := ctx.Deadline(); ok {
		end = time.Now().Add(min(longestRush, time.Until(deadline)/2))
	}
	var used int64
	for n, steady := 0, 0; steady < 2 && time.Now().Before(end); n++ {
		u := s.readUsage(ctx, a)
		a.usage.Store(nil) // the keeper needs a later look
		refused := n > 0 && u.Used == Hidden
		if !refused && (u.crowding() < tight || u.Most < fewConnections) {
			return
		}
		if steady++; refused || u.Used != used {
			used, steady = u.Used, 0
		}
		db.CloseIdle(ctx, 0)
		storekit.Pause(ctx, min(storekit.Backoff(n, 100*time.Millisecond, time.Second), time.Until(end)))
	}
}

// onBeat shortens a waiter's pause so that it ends on the client's own beat. Clients that
// started together would otherwise renew together, and all connect at once each time.
func (a *access) onBeat(recheck, ttl time.Duration) time.Duration {
	period := max(time.Millisecond, min(ttl/3, renewalPeriod))
	next := period - time.Since(a.beat)%period
	return min(next, cmp.Or(recheck, next))
}

// mayListen reports whether the server has room for a connection that only listens.
// The keeper follows the usage for a pool of the store's own.
func (s *Store) mayListen(ctx context.Context, db Database) bool {
	a := s.access[db]
	u := a.usage.Load()
	if _, _, waits := s.waiters.nearest(); u == nil || waits && s.closeOwn == nil {
		u = s.readUsage(ctx, a)
	}
	return u.crowding() == roomy && a.refusals.Load() == 0
}
