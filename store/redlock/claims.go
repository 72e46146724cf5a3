package redlock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/storekit"
)

var (
	errReleased = errors.New("the claim was released")
	errSlow     = errors.New("the Redlock servers took longer than the lease to agree")
)

// A claim is what this client knows of one of its claims, from Enqueue until
// Busy, Gone or Release.
type claim struct {
	token    atomic.Int64 // zero until a majority has stored it
	released atomic.Bool
	places   []place // one for each server
}

// A place keeps a release from overtaking, on another connection to a slow
// server, the request that puts the claim there.
type place struct {
	writing sync.RWMutex // read-locked by each such request
	used    atomic.Bool
}

// put makes a request that can create the claim on a server.
func (cl *claim) put(srv *server, limit time.Duration, request func(context.Context) (driver.Status, error)) ballot {
	p := &cl.places[srv.index]
	p.writing.RLock()
	defer p.writing.RUnlock()
	if cl.released.Load() {
		return ballot{err: errReleased}
	}
	return srv.try(limit, func(ctx context.Context) ballot {
		p.used.Store(true)
		return newGrant(request(ctx))
	})
}

// mayBeOn waits for the requests that can create a released claim on a server,
// and reports whether there ever was one.
func (cl *claim) mayBeOn(srv *server) bool {
	p := &cl.places[srv.index]
	p.writing.Lock()
	defer p.writing.Unlock()
	return p.used.Load()
}

func ballotOf(st driver.Status, err error) ballot {
	return ballot{yes: st.State == driver.Holding, status: st, err: err}
}

// newGrant is ballotOf for a hold that is to begin. A server that may have forgotten
// claims has no vote in that, and the others can make a majority without it.
func newGrant(st driver.Status, err error) ballot {
	if err == nil && st.Grace != nil {
		err = st.Grace
	}
	return ballotOf(st, err)
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	cl := s.track(c.ID)
	if cl.token.Load() != 0 {
		return s.Renew(ctx, c)
	}
	began, limit := time.Now(), limitOf(ctx)
	offers := s.ask(func(srv *server) ballot {
		return cl.put(srv, limit, func(ctx context.Context) (driver.Status, error) { return srv.locks.Offer(ctx, c) })
	})
	if err := offers.settle(ctx, offers.decided); err != nil {
		// After any other error the same ID is tried again, and an undo that
		// came late could take away a server that the next try has counted.
		if storekit.IsFinal(err) {
			s.undo(ctx, c, offers)
		}
		return driver.Status{}, err
	}
	if !offers.carried() {
		s.undo(ctx, c, offers)
		return offers.busy(), nil
	}

	// Every earlier token is on a majority, which shares a server with this
	// one, so the highest offer is above them all.
	var token int64
	for _, b := range offers.yes {
		token = max(token, b.status.Token)
	}
	st, err := s.confirm(ctx, extend, c, cl, token)
	switch {
	case err != nil:
		return st, err
	case st.State == driver.Gone:
		s.undo(ctx, c, offers)
	case time.Since(began) >= c.TTL:
		// Another claim may have come and gone since the offers.
		return driver.Status{}, errSlow
	default:
		cl.token.CompareAndSwap(0, token)
		st.Token = cl.token.Load()
	}
	return st, nil
}

func (v *vote) busy() driver.Status {
	st := driver.Status{State: driver.Busy, Recheck: singlekey.Pause()}
	for _, b := range v.no {
		st.Holder = max(st.Holder, b.status.Holder)
	}
	return st
}

// undo removes a claim that did not win. It waits for the servers that are known
// to have it; the slow ones are cleaned up once they have answered.
func (s *Store) undo(ctx context.Context, c driver.Claim, offers *vote) {
	without := make([]bool, len(s.servers))
	for _, b := range offers.no {
		without[b.server.index] = true
	}
	v := s.remove(ctx, driver.Release{Name: c.Name, ID: c.ID}, without)
	v.linger(ctx, func() bool {
		for _, b := range offers.yes {
			if v.pending[b.server] {
				return false
			}
		}
		return true
	})
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	s.mu.Lock()
	cl := s.claims[c.ID]
	s.mu.Unlock()
	if cl == nil || cl.token.Load() == 0 {
		return driver.Status{State: driver.Gone}, nil
	}
	st, err := s.confirm(ctx, extend, c, cl, cl.token.Load())
	if err == nil && st.State == driver.Gone {
		s.forget(c.ID)
	}
	return st, err
}

// Detach implements [driver.Mover].
func (s *Store) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := s.Renew(ctx, c)
	if err == nil && st.State == driver.Gone { // or detached already
		st, err = s.reattach(ctx, c)
	}
	if err == nil {
		s.forget(c.ID)
		for _, srv := range s.servers {
			srv.guard.Disown(c.ID)
		}
	}
	return st, err
}

// reattach is Attach for a claim whose token this client has forgotten.
func (s *Store) reattach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	entries, err := s.List(ctx, driver.Query{Prefix: c.Name, Exact: true})
	for _, e := range entries {
		if e.ID == c.ID {
			return s.Attach(ctx, c, e.Token)
		}
	}
	return driver.Status{State: driver.Gone}, err
}

// Attach implements [driver.Mover].
func (s *Store) Attach(ctx context.Context, c driver.Claim, token int64) (driver.Status, error) {
	cl := s.track(c.ID)
	st, err := s.confirm(ctx, attach, c, cl, token)
	if err == nil && st.State == driver.Holding {
		cl.token.Store(token)
	} else if cl.token.Load() == 0 {
		s.forget(c.ID)
	}
	return st, err
}

// A renewal extends a claim's lease on one server.
type renewal func(context.Context, *server, driver.Claim, int64) ballot

func extend(ctx context.Context, srv *server, c driver.Claim, token int64) ballot {
	return ballotOf(srv.locks.Confirm(ctx, c, token))
}

func attach(ctx context.Context, srv *server, c driver.Claim, token int64) ballot {
	return newGrant(srv.locks.Attach(ctx, c, token))
}

// confirm extends the lease and stores the token wherever the claim is.
//
// If that is a majority, it also puts the claim on the other servers. A claim
// that won a race by one server would otherwise be lost with any one of its own.
func (s *Store) confirm(ctx context.Context, renew renewal, c driver.Claim, cl *claim, token int64) (driver.Status, error) {
	limit := limitOf(ctx)
	var held bool
	counted := make(chan struct{}) // closed once held is set
	defer close(counted)
	v := s.ask(func(srv *server) ballot {
		b := srv.try(limit, func(ctx context.Context) ballot { return renew(ctx, srv, c, token) })
		if b.err == nil && !b.yes {
			srv.workers.Go(func(context.Context) {
				if <-counted; held {
					cl.put(srv, limit, func(ctx context.Context) (driver.Status, error) { return srv.locks.Adopt(ctx, c, token) })
				}
			})
		}
		return b
	})
	v.await(ctx, func() bool { return v.decided() || v.revoked() })
	switch held = v.carried(); {
	case held:
		return driver.Status{State: driver.Holding, Token: token, Lease: c.TTL}, nil
	case v.rejected(), v.revoked():
		return driver.Status{State: driver.Gone}, nil
	}
	return driver.Status{}, v.failure()
}

// revoked reports whether a server has the claim as released. One is enough: the
// servers that missed the revocation must not keep its holder from being told.
func (v *vote) revoked() bool {
	return slices.ContainsFunc(v.no, func(b ballot) bool { return b.status.Token != 0 })
}

// Release implements [driver.Driver].
func (s *Store) Release(ctx context.Context, r driver.Release) error {
	v := s.remove(ctx, r, make([]bool, len(s.servers)))
	if r.After == 0 && !r.Strict {
		return v.settle(ctx, v.quorate)
	}
	// Only the servers that have the claim can keep the name taken.
	switch err := v.settle(ctx, v.decided); {
	case err != nil:
		return err
	case r.Strict && v.rejected():
		return driver.ErrGone
	case r.After > 0 && !r.Revoke && !v.decided(): // the caller would rely on a delay that a minority keeps
		return v.failure()
	}
	return nil
}

// remove releases a claim on all servers but those known to be without it.
func (s *Store) remove(ctx context.Context, r driver.Release, without []bool) *vote {
	cl, limit := s.forget(r.ID), limitOf(ctx)
	return s.ask(func(srv *server) ballot {
		if without[srv.index] {
			return ballot{}
		}
		send := srv.try
		if cl != nil && cl.mayBeOn(srv) {
			send = srv.call
		}
		request := func(ctx context.Context) ballot {
			found, err := srv.locks.Remove(ctx, r)
			return ballot{yes: found, err: err}
		}
		b := send(limit, request)
		if b.unsure() && r.After == 0 { // the caller does not repeat what a majority has done
			srv.repeat(limit, request)
		}
		return b
	})
}

func (s *Store) track(id string) *claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims[id] == nil {
		s.claims[id] = &claim{places: make([]place, len(s.servers))}
	}
	return s.claims[id]
}

// forget returns nil for a claim that is not this client's, or no longer.
func (s *Store) forget(id string) *claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	cl := s.claims[id]
	if cl != nil {
		cl.released.Store(true)
		delete(s.claims, id)
	}
	return cl
}
