// Package sqlstore keeps queues of claims in a SQL table. It is all of
// sqlitestore, pgstore and mysqlstore but their connections and dialects.
//
// The calls that are pending at one moment become one transaction. None of its
// statements depends on the result of another, so a server gets it in a single
// message and never waits for the client while it holds a lock. The client
// works out the answers from the queues that the transaction returns.
package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/batch"
	"github.com/baton/baton/internal/queue"
)

const (
	format    = 1   // the version of the tables' layout
	batchSize = 256 // the most calls in one transaction

	// backgroundTimeout bounds a request that no caller waits for.
	backgroundTimeout = 5 * time.Second
)

// Config describes a store.
type Config struct {
	Database Database
	Dialect  Dialect
	// Lanes is how many transactions are worth running at once.
	Lanes int
	// Poll is the longest pause between looks at the queues that have waiters.
	// Zero is defaultPoll.
	Poll time.Duration
	// Bell is nil if the database cannot carry notices.
	Bell Bell
}

// A Store implements [driver.Driver] and [driver.Responses]. The public stores
// embed it, so it exports no other method.
type Store struct {
	config  Config
	batcher batch.Batcher[call, driver.Status]
	waiters waiters

	prepared  atomic.Bool
	preparing chan struct{} // full while one caller prepares

	life     context.Context
	end      context.CancelFunc
	spawning sync.Mutex
	spawned  sync.WaitGroup
}

// New returns a store that has made no request yet.
func New[Option ~func(*Config)](config Config, opts []Option) *Store {
	for _, opt := range opts {
		opt(&config)
	}
	if config.Poll <= 0 {
		config.Poll = defaultPoll
	}
	s := &Store{config: config, preparing: make(chan struct{}, 1)}
	s.batcher.Send, s.batcher.Size, s.batcher.Lanes = s.send, batchSize, config.Lanes
	s.waiters.init()
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true}
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	st, err := s.ask(ctx, enqueue, c)
	if err == nil && st.State == driver.Gone {
		// A lapsed claim with this ID was in the way, and has now been removed.
		return s.ask(ctx, enqueue, c)
	}
	return st, err
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.ask(ctx, renew, c)
}

func (s *Store) ask(ctx context.Context, v verb, c driver.Claim) (driver.Status, error) {
	if !validID(c.ID) {
		return driver.Status{}, fmt.Errorf("%w claim ID %q", driver.ErrInvalid, c.ID)
	}
	if v == enqueue && !c.Try {
		s.waiters.board.Add(c)
	}
	st, err := s.do(ctx, call{verb: v, Claim: c})
	if err == nil && st.State != driver.Waiting {
		s.waiters.remove(c.ID)
	}
	return st, err
}

// Release implements [driver.Driver].
func (s *Store) Release(ctx context.Context, r driver.Release) error {
	if !validID(r.ID) {
		return nil // no such claim can be there
	}
	s.waiters.remove(r.ID)
	_, err := s.do(ctx, call{verb: release, Claim: driver.Claim{Name: r.Name, ID: r.ID, TTL: r.After}})
	return err
}

func (s *Store) do(ctx context.Context, c call) (driver.Status, error) {
	if err := Prepare(ctx, s); err != nil {
		return driver.Status{}, err
	}
	return s.batcher.Do(ctx, c)
}

// validID is what lets an ID go into a statement as it is.
func validID(id string) bool {
	return len(id) == 32 && strings.Trim(id, "0123456789abcdef") == ""
}

// List implements [driver.Driver].
func (s *Store) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	if err := Prepare(ctx, s); err != nil {
		return nil, err
	}
	d := s.config.Dialect
	where := "name = " + d.bytes(q.Prefix)
	if !q.Exact { // no UTF-8 text has the byte 0xff
		where = "name >= " + d.bytes(q.Prefix) + " AND name < " + d.bytes(q.Prefix+"\xff")
	}
	queues, err := s.read(ctx, where)
	if err != nil {
		return nil, err
	}
	var entries []driver.Entry
	for name, rows := range queues {
		var walk queue.Walk
		for _, r := range rows {
			if r.live() {
				entries = append(entries, driver.Entry{
					Name: name, ID: r.id, State: walk.Next(r.mode, r.limit), Mode: r.mode, Limit: r.limit,
					Token: r.token, Owner: r.owner, Since: time.UnixMilli(r.since), Expires: time.UnixMilli(r.expires),
				})
			}
		}
	}
	return entries, nil
}

// Close implements [driver.Driver].
func (s *Store) Close() error {
	s.spawning.Lock()
	s.end()
	s.spawning.Unlock()
	s.spawned.Wait()
	return nil
}

// spawn starts a goroutine that Close stops.
func (s *Store) spawn(run func(context.Context)) {
	s.spawning.Lock()
	defer s.spawning.Unlock()
	if s.life.Err() == nil {
		s.spawned.Go(func() { run(s.life) })
	}
}

// Prepare checks the tables and makes them if they are missing. Once it has
// succeeded it does nothing.
func Prepare(ctx context.Context, s *Store) error {
	if s.prepared.Load() {
		return nil
	}
	select {
	case s.preparing <- struct{}{}:
		defer func() { <-s.preparing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.prepared.Load() {
		return nil
	}
	// Looking first spares a role that may not create tables from trying to.
	err := s.checkFormat(ctx)
	if errors.Is(err, ErrNoTables) {
		if err := s.attempt(ctx, func() error { return s.config.Database.Create(ctx) }); err != nil {
			return fmt.Errorf("creating baton's tables: %w", err)
		}
		err = s.checkFormat(ctx)
	}
	if err != nil {
		return err
	}
	// A short-lived process does its share here. A role that may only read
	// cannot, and can still list.
	_, _ = s.sweep(ctx)
	s.spawn(s.keepSweeping)
	s.prepared.Store(true)
	return nil
}

func (s *Store) checkFormat(ctx context.Context) error {
	var version int
	if err := s.query(ctx, "SELECT coalesce(max(version), 0) FROM baton_format", Into(&version)); err != nil {
		return err
	}
	switch version {
	case format:
		return nil
	case 0:
		return ErrNoTables // the version is written last
	}
	return fmt.Errorf("%w: the tables have format %d, and this version of baton knows only format %d",
		driver.ErrRefused, version, format)
}

func (s *Store) query(ctx context.Context, statement string, each Each, args ...any) error {
	return s.attempt(ctx, func() error { return s.config.Database.Query(ctx, statement, each, args...) })
}

// attempt repeats a request for as long as it loses races.
func (s *Store) attempt(ctx context.Context, request func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := request()
		if err == nil {
			return nil
		}
		if err = s.config.Database.Classify(err); !errors.Is(err, ErrAgain) || !sleep(ctx, rand.N(pause)) {
			return err
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
