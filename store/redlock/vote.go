package redlock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// stragglerWait is how long the other servers get to decide a question that a
// majority has answered but left open. One that misses it is not waited for
// again until it has answered something.
const stragglerWait = 300 * time.Millisecond

// A ballot is one server's answer.
type ballot struct {
	server  *server
	yes     bool
	status  driver.Status
	entries []driver.Entry
	runID   string
	err     error
}

// A vote is one question put to all servers at once. Its requests go on after
// the caller has what it needs.
type vote struct {
	majority int
	ballots  chan ballot // has room for all
	pending  map[*server]bool

	yes, no, failed []ballot
}

func (s *Store) newVote() *vote {
	v := &vote{majority: s.majority(), ballots: make(chan ballot, len(s.servers)), pending: map[*server]bool{}}
	for _, srv := range s.servers {
		v.pending[srv] = true
	}
	return v
}

// ask runs request for every server, each on a goroutine of its own.
func (s *Store) ask(request func(*server) ballot) *vote {
	v := s.newVote()
	for _, srv := range s.servers {
		answer := func(b ballot) {
			b.server = srv
			v.ballots <- b
		}
		if !srv.workers.Go(func(context.Context) { answer(request(srv)) }) {
			answer(ballot{err: errClosed})
		}
	}
	return v
}

func (v *vote) carried() bool  { return len(v.yes) >= v.majority }
func (v *vote) rejected() bool { return len(v.no) >= v.majority }
func (v *vote) decided() bool  { return v.carried() || v.rejected() }
func (v *vote) quorate() bool  { return len(v.yes)+len(v.no) >= v.majority }

// hopeless reports whether a majority has failed, and the ballots to come cannot
// change whether that is a refusal.
func (v *vote) hopeless() bool {
	refused := len(v.refusals())
	return refused >= v.majority || len(v.failed) >= v.majority && refused+len(v.pending) < v.majority
}

func (v *vote) refusals() []ballot {
	return slices.DeleteFunc(slices.Clone(v.failed), func(b ballot) bool { return !storekit.IsFinal(b.err) })
}

// await counts ballots until done, or until waiting is of no use.
func (v *vote) await(ctx context.Context, done func() bool) {
	for !done() && len(v.pending) > 0 && !v.hopeless() {
		select {
		case b := <-v.ballots:
			v.count(b)
		case <-ctx.Done():
			return
		}
	}
}

// settle waits for a majority to answer, and then briefly for the rest while
// the matter is not done. It fails without a majority.
func (v *vote) settle(ctx context.Context, done func() bool) error {
	if v.await(ctx, v.quorate); !v.quorate() {
		return v.failure()
	}
	v.linger(ctx, done)
	return nil
}

// linger waits, within stragglerWait, for the servers that are known to answer.
func (v *vote) linger(ctx context.Context, done func() bool) {
	if done() {
		return
	}
	timer := time.NewTimer(stragglerWait)
	defer timer.Stop()
	for !done() && (len(v.ballots) > 0 || v.expectsMore()) {
		select {
		case b := <-v.ballots:
			v.count(b)
		case <-timer.C:
			for srv := range v.pending {
				srv.silent.Store(true)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (v *vote) expectsMore() bool {
	for srv := range v.pending {
		if !srv.silent.Load() {
			return true
		}
	}
	return false
}

// never makes settle and linger hear every server that answers.
func never() bool { return false }

func (v *vote) count(b ballot) {
	delete(v.pending, b.server)
	switch {
	case b.err != nil:
		v.failed = append(v.failed, b)
	case b.yes:
		v.yes = append(v.yes, b)
	default:
		v.no = append(v.no, b)
	}
}

// failure explains why the vote has no result. It is a refusal only if a
// majority refused: otherwise a retry can still succeed.
func (v *vote) failure() error {
	if refusals := v.refusals(); len(refusals) >= v.majority {
		return refusals[0].blame()
	}
	err := fmt.Errorf("no majority of the Redlock servers agrees (%s)", v.absences())
	away := slices.DeleteFunc(slices.Clone(v.failed), func(b ballot) bool { return storekit.IsNotNow(b.err) })
	if len(away) < len(v.failed) && len(away) < v.majority { // those that are up would make a majority
		return &driver.NotNow{Err: err}
	}
	return err
}

// absences says why servers have not voted.
func (v *vote) absences() string {
	var reasons []string
	for _, b := range v.failed {
		reasons = append(reasons, b.server.addr+": "+b.err.Error())
	}
	for srv := range v.pending {
		reasons = append(reasons, srv.addr+": no answer")
	}
	slices.Sort(reasons)
	return strings.Join(reasons, "; ")
}

func (b ballot) unsure() bool { return b.err != nil && !storekit.IsFinal(b.err) }

func (b ballot) blame() error { return fmt.Errorf("%w (at %s)", b.err, b.server.addr) }
