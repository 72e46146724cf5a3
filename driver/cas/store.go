package cas

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
	"github.com/baton/baton/internal/storekit/wake"
)

const (
	defaultMaxBody = 16 << 20
	maxQueueSize   = 1 << 20
	defaultPoll    = 500 * time.Millisecond
	// parallelLoads is how many records one List reads at a time.
	parallelLoads = 8
)

// A Store is a [driver.Driver], a [driver.Mover], a [driver.Responses], a
// [driver.Forgetter] and a [driver.Swapper] on a Backend.
type Store struct {
	backend           Backend
	maxBody, maxQueue int
	poll              time.Duration
	clock             storeClock
	readOnly          atomic.Bool // List was refused the write that checks the clock
	rechecking        atomic.Bool // a stamp is being read in the background

	gate    gate
	workers *storekit.Workers
	waiters wake.Board

	mu         sync.Mutex
	lines      map[string]*line
	swept      time.Time
	sweepBegun <-chan struct{} // closed once Close need not wait for the latest sweep
}

// New returns a store that has made no request yet. Closing it leaves the
// Backend as it is.
func New(backend Backend, config Config) *Store {
	s := &Store{
		backend: backend, maxBody: cmp.Or(max(config.MaxBody, 0), defaultMaxBody),
		poll: cmp.Or(max(config.Poll, 0), defaultPoll), lines: map[string]*line{},
	}
	s.clock.needsCheck = config.CheckClock
	s.maxQueue = min(s.maxBody, maxQueueSize)
	s.workers = storekit.NewWorkers()
	return s
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features {
	_, deletes := s.backend.(Deleter)
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true, StrictRelease: true, Revoke: true, Handles: true, KeepsNames: !deletes}
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	defer s.sweepIfDue() // its write checks the clock
	return s.ask(ctx, enqueue, c)
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.ask(ctx, renew, c)
}

// Detach implements [driver.Mover]. Unlike Renew, it always writes a whole lease.
func (s *Store) Detach(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.ask(ctx, move, c)
}

// Attach implements [driver.Mover].
func (s *Store) Attach(ctx context.Context, c driver.Claim, _ int64) (driver.Status, error) {
	return s.Renew(ctx, c)
}

func (s *Store) ask(ctx context.Context, kind callKind, c driver.Claim) (driver.Status, error) {
	if !c.Try && !c.Held {
		s.waiters.Add(c)
	}
	st, err := s.do(ctx, c.Name, &call{kind: kind, claim: c})
	if c.Held || st.State == driver.Gone || st.State == driver.Busy || err != nil && kind == enqueue {
		s.waiters.Remove(c.ID)
	}
	return st, err
}

// Release implements [driver.Driver].
func (s *Store) Release(ctx context.Context, r driver.Release) error {
	defer s.waiters.Remove(r.ID)
	for {
		if _, err := s.do(ctx, r.Name, &call{kind: release, release: r}); !errors.Is(err, errHalfRevoked) {
			return err
		}
		r.Strict = false // it was there
	}
}

func (s *Store) do(ctx context.Context, name string, c *call) (driver.Status, error) {
	c.ctx = ctx
	l := s.useLine(name)
	defer s.leaveLine(l)
	return l.do(c)
}

// List implements [driver.Driver]. It shows a lapsed claim until no client can
// take it for live, which is a little over the precision of the store's clock.
func (s *Store) List(ctx context.Context, q driver.Query) (entries []driver.Entry, err error) {
	records := make([]*record, 1)
	if q.Exact {
		records[0], err = s.read(ctx, asking, lockKey(q.Prefix))
	} else {
		records, err = s.loadQueues(ctx, lockPrefix+slug(q.Prefix))
	}
	if err != nil {
		return nil, err
	}
	past, err := s.lapsedBy(ctx, records)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		var walk queue.Walk
		for _, c := range r.Claims {
			if c.Expires > past && strings.HasPrefix(r.Name, q.Prefix) {
				entries = append(entries, driver.Entry{
					Name: r.Name, ID: c.ID, State: walk.Next(c.Mode, c.Limit), Mode: c.Mode, Limit: c.Limit, Token: c.Token,
					Owner: c.Owner, Since: time.UnixMicro(c.Since), Expires: time.UnixMicro(c.Expires), Released: c.Released,
				})
			}
		}
	}
	return entries, nil
}

// lapsedBy returns the time up to which leases had ended when the records were read.
// Before a claim is left out for that, the clock is checked, if the client may write.
func (s *Store) lapsedBy(ctx context.Context, records []*record) (int64, error) {
	read, past := time.Now(), s.clock.everywhere()
	i := slices.IndexFunc(records, func(r *record) bool { return r.hasLapsed(past) })
	if i < 0 || s.clock.checked() || s.readOnly.Load() {
		return past, nil
	}
	_, err := s.do(ctx, records[i].Name, &call{kind: checkClock})
	if errors.Is(err, driver.ErrRefused) {
		s.readOnly.Store(true)
		return past, nil
	}
	return s.clock.everywhere() - time.Since(read).Microseconds(), err
}

// loadQueues returns at least the records under a prefix that have claims.
func (s *Store) loadQueues(ctx context.Context, prefix string) ([]*record, error) {
	listed, err := s.list(ctx, asking, prefix)
	if err != nil {
		return nil, err
	}
	listed = slices.DeleteFunc(listed, func(r Record) bool { return max(r.Size, len(r.Body)) <= idleSize })
	records := make([]*record, len(listed))
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(parallelLoads)
	for i, stored := range listed {
		loads.Go(func() (err error) {
			records[i], err = s.complete(ctx, asking, stored)
			return err
		})
	}
	return records, loads.Wait()
}

// Close implements [driver.Driver].
func (s *Store) Close() error {
	s.mu.Lock()
	begun := s.sweepBegun
	s.mu.Unlock()
	if begun != nil {
		<-begun
	}
	s.workers.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lines {
		if l.idle != nil {
			l.idle.Stop()
		}
	}
	return nil
}
