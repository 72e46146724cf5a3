// Package sqlstore keeps queues of claims in a SQL table. It is all of
// sqlitestore, pgstore and mysqlstore but their connections and dialects.
//
// The calls that are pending at one moment become one transaction. None of its
// statements depends on the result of another, so a server gets it in a single
// message and never waits for the client while it holds a lock. The client
// works out the answers from the rows that the transaction returns: a short
// queue whole, and of a long one only the front.
package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/batch"
)

const (
	format    = 1   // the version of the tables' layout
	batchSize = 256 // the most calls in one transaction

	// backgroundTimeout bounds a request that no caller waits for.
	backgroundTimeout = 5 * time.Second
)

// Config describes a store.
type Config struct {
	// Hosts has the database. If there are several, each is a [Server], and
	// requests go to the one that takes writes.
	Hosts []Database
	// Lanes is how many transactions are worth running at once.
	Lanes int
	// Connections is the size of each host's pool, or zero if it has no limit.
	Connections int
	// Poll is the longest pause between looks at a queue while a waiter is near
	// its front. Zero is defaultPoll.
	Poll time.Duration
	// Grace is how long nothing is granted after a [Server] may have forgotten claims.
	Grace time.Duration
}

// A Store implements [driver.Driver] and the optional interfaces that the SQL
// stores share. The public stores embed it, so it exports no other method.
type Store struct {
	config  Config
	hosts   hosts
	batcher batch.Batcher[call, driver.Status]
	looks   batch.Batcher[string, []driver.Entry]
	access  map[Database]*access
	waiters waiters
	crowds  sync.Map                    // the names whose queues were lately too long to read whole
	mark    atomic.Pointer[checkedMark] // nil until the first transaction

	resultSize atomic.Int64 // about that of the latest results that tries have found

	dialect   *Dialect // fixed once prepared is set
	prepared  atomic.Bool
	preparing chan struct{} // full while one caller prepares

	workers  *storekit.Workers
	closeOwn func() error // nil if the connections are borrowed
}

// New returns a store that has made no request yet.
func New(config Config) *Store {
	if config.Poll <= 0 {
		config.Poll = defaultPoll
	}
	s := &Store{config: config, preparing: make(chan struct{}, 1)}
	s.batcher.Send, s.batcher.Size, s.batcher.Lanes = s.send, batchSize, config.Lanes
	s.batcher.Urgent = func(c *call) bool { return c.urgent }
	s.batcher.More, s.batcher.Yield = func(c *call) bool { return c.More }, true
	s.batcher.Key, s.batcher.Places = (*call).key, s.places
	s.looks.Send, s.looks.Size, s.looks.Lanes = s.sendLooks, looksPerRequest, config.Lanes
	s.access = map[Database]*access{}
	for _, db := range config.Hosts {
		s.access[db] = newAccess(db, cmp.Or(config.Connections, defaultConnections))
	}
	s.resultSize.Store(driver.MaxCargo)
	s.hosts.init(config.Hosts)
	s.waiters.sooner = make(chan struct{}, 1)
	s.workers = storekit.NewWorkers()
	return s
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true, StrictRelease: true, Revoke: true, Handles: true}
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.ask(ctx, enqueue, c)
}

// StartEnqueue implements [driver.Starter].
func (s *Store) StartEnqueue(ctx context.Context, c driver.Claim, done func(driver.Status, error)) {
	if !s.prepared.Load() || !validID(c.ID) {
		go func() { done(s.Enqueue(ctx, c)) }()
		return
	}
	s.batcher.Start(ctx, s.newCall(enqueue, c), done)
}

// Renew implements [driver.Driver].
func (s *Store) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return s.ask(ctx, renew, c)
}

func (s *Store) ask(ctx context.Context, v verb, c driver.Claim) (driver.Status, error) {
	if !validID(c.ID) {
		return driver.Status{}, fmt.Errorf("%w claim ID %q", driver.ErrInvalid, c.ID)
	}
	if err := Prepare(ctx, s); err != nil {
		return driver.Status{}, err
	}
	return s.batcher.Do(ctx, s.newCall(v, c))
}

// newCall registers a claim that may wait, since a wake can overtake the reply.
func (s *Store) newCall(v verb, c driver.Claim) call {
	if v != enqueue {
		c.Cargo = nil
	}
	hinted := !c.Try && !c.Held && s.waiters.Add(c)
	return call{verb: v, Claim: c, urgent: c.Held || hinted}
}

// Release implements [driver.Driver].
func (s *Store) Release(ctx context.Context, r driver.Release) error {
	st := driver.Status{State: driver.Gone}
	if validID(r.ID) { // or no such claim can be there
		s.waiters.Mute(r.ID) // so that a wake for it is not published
		defer s.waiters.Remove(r.ID)
		err := Prepare(ctx, s)
		if err == nil {
			c := call{verb: release, Claim: driver.Claim{Name: r.Name, ID: r.ID, TTL: r.After, More: r.More, Cargo: r.Cargo}, revoke: r.Revoke}
			c.urgent = !c.stores() // results come in bulk, and must not hold up the renewals
			st, err = s.batcher.Do(ctx, c)
		}
		if err != nil {
			return err
		}
	} else if r.Cargo != nil {
		return fmt.Errorf("%w claim ID %q", driver.ErrInvalid, r.ID)
	}
	if r.Strict && st.State == driver.Gone {
		return driver.ErrGone
	}
	return nil
}

// validID is what lets an ID go into a statement as it is.
func validID(id string) bool {
	return len(id) == 32 && strings.Trim(id, "0123456789abcdef") == ""
}

// Own makes Close also close the store's connections, once.
func Own(s *Store, closeAll func() error) { s.closeOwn = sync.OnceValue(closeAll) }

// Close stops the store's goroutines, and closes its connections if a URL opened them.
func (s *Store) Close() error {
	s.workers.Stop()
	if s.closeOwn != nil {
		return s.closeOwn()
	}
	return nil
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
	if err := s.findPrimary(ctx); err != nil {
		return err
	}
	// Looking first spares a role that may not create tables from trying to.
	err := s.inspect(ctx)
	if s.dialect != nil {
		err = cmp.Or(s.refuseRivals(ctx), err)
	}
	if errors.Is(err, ErrNoTables) {
		if _, err := s.attempt(ctx, func(ctx context.Context, db Database) error { return db.Create(ctx) }); err != nil {
			return fmt.Errorf("creating baton's tables: %w", err)
		}
		err = s.inspect(ctx)
	}
	if err != nil {
		return err
	}
	s.sitOutRush(ctx)
	// A short-lived process does its share here. A role that may only read
	// cannot, and can still list.
	_, _ = s.sweep(ctx)
	s.workers.Go(s.keepSweeping)
	for db, a := range s.access {
		if _, limited := db.(Limited); limited {
			s.workers.Go((&keeper{store: s, access: a}).run)
		}
	}
	s.prepared.Store(true)
	return nil
}

// inspect sets the dialect, and checks the tables' format.
func (s *Store) inspect(ctx context.Context) error {
	var version int64
	if _, err := s.attempt(ctx, func(ctx context.Context, db Database) error {
		d, err := db.Inspect(ctx)
		if err != nil {
			return err
		}
		s.dialect = &d
		return db.Query(ctx, "SELECT coalesce(max(version), 0) FROM "+d.Schema+"baton_format", Into(&version))
	}); err != nil {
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
	_, err := s.attempt(ctx, func(ctx context.Context, db Database) error { return db.Query(ctx, statement, each, args...) })
	return err
}

// attempt repeats a request for as long as it loses races or another host takes
// over. resent says that an earlier copy may have taken effect.
func (s *Store) attempt(ctx context.Context, request func(context.Context, Database) error) (resent bool, err error) {
	for n := 0; ; n++ {
		moved, err := s.onPrimary(ctx, request)
		if !moved && !errors.Is(err, ErrAgain) || !storekit.Pause(ctx, storekit.Backoff(n, time.Millisecond, 20*time.Millisecond)) {
			return resent, err
		}
		resent = resent || moved && !errors.Is(err, ErrReadOnly)
	}
}

// Apply returns a store's default settings after its options.
func Apply[Settings any, Option ~func(*Settings)](s Settings, opts []Option) Settings {
	for _, opt := range opts {
		opt(&s)
	}
	return s
}
