package testserver

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
)

// A Pair is a SQL primary and its standby. Nodes and Addrs have the first primary
// first, and keep that order through failovers.
//
// A failover is Promote after Primary().Kill(), after Primary().Pause(), or with
// the primary left running. Rejoin then makes the pair whole again.
type Pair struct {
	*Store
	replication Replication
	primary     atomic.Int32
}

// Replication is what a Pair needs to know of one kind of server.
type Replication interface {
	// Promote lets the standby apply what it has received, and commit alone.
	Promote(t testing.TB, standby *Process)
	// Follow starts a stopped server with a copy of the primary's data, as its standby.
	Follow(t testing.TB, standby, primary *Process)
	// InStep reports whether the standby has all that the primary had committed,
	// and confirms further commits if it is meant to.
	InStep(standby, primary *Process) bool
}

// NewPair starts the store's second node as the standby of its running first.
func NewPair(t testing.TB, s *Store, r Replication) *Pair {
	t.Helper()
	p := &Pair{Store: s, replication: r}
	t.Cleanup(p.Standby().Kill)
	p.Rejoin(t)
	return p
}

// Primary returns the server that was promoted last, or else the first.
func (p *Pair) Primary() *Process { return p.Nodes[p.primary.Load()] }

// Standby returns the other server. Between Promote and Rejoin that is the old primary.
func (p *Pair) Standby() *Process { return p.Nodes[1-p.primary.Load()] }

// At returns the store as a client sees it that knows only this server.
func (p *Pair) At(node *Process) *Store {
	return SQLStore(node, p.Connect, p.URLFor)
}

// Promote makes the standby a primary that commits alone. It does nothing to the
// old primary, which is not told.
func (p *Pair) Promote(t testing.TB) {
	t.Helper()
	p.replication.Promote(t, p.Standby())
	p.primary.Store(1 - p.primary.Load())
}

// Rejoin kills the server that is not the primary, replaces its data with a copy
// of the primary's, and waits until it is in step as a standby.
func (p *Pair) Rejoin(t testing.TB) {
	t.Helper()
	p.Standby().Kill()
	p.replication.Follow(t, p.Standby(), p.Primary())
	p.AwaitStandby(t)
}

// AwaitStandby waits until the standby is in step.
func (p *Pair) AwaitStandby(t testing.TB) {
	t.Helper()
	Eventually(t, "the standby is in step", func() bool { return p.replication.InStep(p.Standby(), p.Primary()) })
}

// Row runs a query on a connection of its own, and reads its first row.
func (s *Store) Row(query string, into ...any) error {
	db, err := s.open()
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return db.QueryRowContext(ctx, query).Scan(into...)
}
