package cas

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
)

const (
	defaultMaxBody = 16 << 20
	maxQueueSize   = 1 << 20
	defaultPoll    = 500 * time.Millisecond
	// parallelLoads is how many records one List reads at a time.
	parallelLoads = 8
)

// A Store is a [driver.Driver], a [driver.Responses] and a [driver.Forgetter] on
// a Backend.
type Store struct {
	backend           Backend
	maxBody, maxQueue int
	poll              time.Duration
	clock             storeClock

	workers *storekit.Workers

	mu    sync.Mutex
	lines map[string]*line
	swept time.Time
}

// New returns a store that has made no request yet. Closing it leaves the
// Backend as it is.
func New(backend Backend, config Config) *Store {
	s := &Store{
		backend: backend, maxBody: cmp.Or(max(config.MaxBody, 0), defaultMaxBody),
		poll: cmp.Or(max(config.Poll, 0), defaultPoll), lines: map[string]*line{},
	}
	s.maxQueue = min(s.maxBody, maxQueueSize)
	s.workers = storekit.NewWorkers()
	return s
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true, StrictRelease: true, Handles: true}
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	s.sweepIfDue()
	return s.do(ctx, c.Name, call{kind: enqueue, claim: c})
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.do(ctx, c.Name, call{kind: renew, claim: c})
}

// Release implements [driver.Driver].
func (s *Store) Release(ctx context.Context, r driver.Release) error {
	_, err := s.do(ctx, r.Name, call{kind: release, release: r})
	return err
}

func (s *Store) do(ctx context.Context, name string, c call) (driver.Status, error) {
	c.ctx = ctx
	l := s.useLine(name)
	defer s.leaveLine(l)
	return l.batcher.Do(ctx, c)
}

// List implements [driver.Driver]. It shows a lapsed claim until no client can
// take it for live, which is a little over the precision of the store's clock.
func (s *Store) List(ctx context.Context, q driver.Query) (entries []driver.Entry, err error) {
	records := make([]*record, 1)
	if q.Exact {
		records[0], err = s.load(ctx, lockKey(q.Prefix))
	} else {
		records, err = s.loadQueues(ctx, lockPrefix+slug(q.Prefix))
	}
	if err != nil {
		return nil, err
	}
	past := s.clock.everywhere()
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

// loadQueues returns at least the records under a prefix that have claims.
func (s *Store) loadQueues(ctx context.Context, prefix string) ([]*record, error) {
	listed, err := s.list(ctx, prefix)
	if err != nil {
		return nil, err
	}
	listed = slices.DeleteFunc(listed, func(r Record) bool { return max(r.Size, len(r.Body)) <= idleSize })
	records := make([]*record, len(listed))
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(parallelLoads)
	for i, stored := range listed {
		loads.Go(func() (err error) {
			records[i], err = s.complete(ctx, stored)
			return err
		})
	}
	return records, loads.Wait()
}

// Close implements [driver.Driver].
func (s *Store) Close() error {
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

// The calls of the Backend. Each takes in its reading of the clock.

func (s *Store) load(ctx context.Context, key string) (*record, error) {
	sent := time.Now()
	stored, now, err := s.backend.Load(ctx, key)
	if err == nil {
		err = s.clock.read(now, sent)
	}
	if err != nil {
		return nil, err
	}
	return decode(key, stored)
}

// swap stores r in place of its version, and gives it the new one.
func (s *Store) swap(ctx context.Context, key string, r *record) error {
	w := Write{Key: key, Version: r.version, Body: r.encode(), Holder: r.holder()}
	sent := time.Now()
	version, now, err := s.backend.Swap(ctx, w)
	if err != nil {
		return err
	}
	r.version = version
	return s.clock.read(now, sent)
}

func (s *Store) list(ctx context.Context, prefix string) ([]Record, error) {
	sent := time.Now()
	listed, now, err := s.backend.List(ctx, prefix)
	if err != nil {
		return nil, err
	}
	return listed, s.clock.read(now, sent)
}

// complete decodes a listed record, and reads it first if need be.
func (s *Store) complete(ctx context.Context, listed Record) (*record, error) {
	if listed.Body == nil {
		return s.load(ctx, listed.Key)
	}
	return decode(listed.Key, listed)
}
