package sqlstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/batch"
)

type verb int

const (
	enqueue verb = iota
	renew
	release // TTL is the delay
	swap    // of the cargo's mark; there is no claim, and Name is the key
)

type call struct {
	verb verb
	driver.Claim
	revoke bool // for a release
	urgent bool // a hold or a hand-off depends on it

	old     []byte // for a swap
	expired bool   // a try's cargo has met a value that may have expired
}

func (c *call) key() string {
	if c.verb != renew {
		return ""
	}
	return batch.RenewalKey(c.Claim)
}

type pending = batch.Call[call, driver.Status]

// bySpan groups the calls that can share a statement.
type bySpan map[time.Duration][]*call

// A chore is what a transaction does for a name, beside the calls.
type chore struct {
	tidy    bool // remove the lapsed claims
	crowded bool // read only the front
	delayed bool // a release has changed when a claim lapses
	wakeAll bool // it is not known which claims were unblocked
}

// send is the batcher's request.
func (s *Store) send(ctx context.Context, calls []*pending) error {
	if slices.ContainsFunc(calls, func(p *pending) bool { return p.In.urgent }) {
		ctx = context.WithValue(ctx, urgentKey{}, !slices.ContainsFunc(calls, func(p *pending) bool { return p.In.verb != renew }))
	}
	if len(calls) == 1 && calls[0].In.verb == release && calls[0].In.TTL == 0 && calls[0].In.Cargo == nil {
		if done, err := s.removeAlone(ctx, calls[0]); done {
			return err
		}
	}
	_ = s.settle(ctx, calls, nil) // each call has its own error
	return nil
}

// removeAlone releases a claim without a transaction, if it can.
func (s *Store) removeAlone(ctx context.Context, p *pending) (done bool, err error) {
	if _, can := s.config.Hosts[0].(Remover); !can || s.waiters.Waits(p.In.Name) {
		return false, nil
	}
	d := s.dialect
	statement := d.Delete + " WHERE " + d.keys([]*call{&p.In}) + " AND " + d.live()
	resent, err := s.attempt(ctx, func(ctx context.Context, db Database) (err error) {
		done, err = db.(Remover).Remove(ctx, statement)
		return err
	})
	if errors.Is(err, ErrNoTables) || err == nil && !done && !resent {
		return false, nil
	}
	if p.Out.State = driver.Holding; err == nil && !done {
		err = errMoved // the first copy may have removed it
	}
	return true, err
}

// settle answers the calls. That takes one transaction, unless a queue turns out
// to be long or to have lapsed claims, or cargo meets an expired value.
func (s *Store) settle(ctx context.Context, calls []*pending, chores map[string]chore) error {
	for len(calls)+len(chores) > 0 {
		now, later := apart(calls)
		r, statements, buckets := s.plan(now, chores)
		resent, err := s.transact(ctx, r, buckets, statements)
		switch {
		case errors.Is(err, ErrBehind): // the others need not suffer
			calls = fail(calls, err, func(c *call) bool { return c.verb == enqueue })
			continue
		case storekit.IsFinal(err) && slices.ContainsFunc(calls, func(p *pending) bool { return p.In.Cargo != nil }):
			// The cause may be baton_responses, which locks do without.
			calls = fail(calls, err, func(c *call) bool { return c.verb == enqueue && c.Cargo != nil || c.stores() })
			for _, p := range calls {
				p.In.Cargo = nil // a mark that stays is safe
			}
			continue
		case err != nil:
			for _, p := range calls {
				if p.Err = err; p.In.verb != enqueue && errors.Is(err, ErrNoTables) { // the claim went with them
					p.Err = nil
					s.answer(p, driver.Status{State: driver.Gone}, resent, r)
				}
			}
			return err
		}
		s.hosts.current.Load().wrote()
		calls, chores = s.digest(ctx, r, now, resent)
		calls = append(calls, later...)
	}
	return nil
}

// fail gives an error to some of the calls, and returns the others.
func fail(calls []*pending, err error, chosen func(*call) bool) (rest []*pending) {
	for _, p := range calls {
		if chosen(&p.In) {
			p.Err = err
		} else {
			rest = append(rest, p)
		}
	}
	return rest
}

// read makes a request that fills r.
func (s *Store) read(ctx context.Context, r *result, request func(context.Context, Database) error) (resent bool, err error) {
	defer r.sort()
	return s.attempt(ctx, func(ctx context.Context, db Database) error {
		r.reset()
		return request(ctx, db)
	})
}

// plan returns the statements that carry out the calls and chores.
func (s *Store) plan(calls []*pending, chores map[string]chore) (r *result, statements []string, buckets []int) {
	r, d := newResult(), s.dialect
	var untidy []string
	for name, c := range chores {
		c.wakeAll = c.wakeAll || c.tidy
		r.views[name] = &view{chore: c, extent: whole}
		if c.tidy {
			untidy = append(untidy, name)
		}
	}
	var removals, joins, tries []*call
	renewals, delays, revocations := bySpan{}, bySpan{}, bySpan{}
	cargo := manifest{d: d}
	for _, p := range calls {
		c := &p.In
		if c.verb == swap {
			cargo.addSwap(c)
			buckets = append(buckets, bucket(c.Name))
			continue
		}
		v := r.view(c.Name)
		if v.counted = max(v.counted, c.Limit); !c.Held {
			v.extent = whole
		}
		switch {
		case c.verb == release && c.TTL == 0:
			if removals = append(removals, c); c.Cargo != nil {
				cargo.addRelease(c)
			}
		case c.verb == release && c.revoke:
			revocations[c.TTL], v.delayed = append(revocations[c.TTL], c), true
		case c.verb == release:
			delays[c.TTL], v.delayed = append(delays[c.TTL], c), true
		case c.verb == renew:
			stay := max(c.TTL, c.Keep)
			renewals[stay] = append(renewals[stay], c)
		case c.Cargo != nil:
			if !cargo.addTry(c) { // it may be a repeat
				renewals[c.TTL] = append(renewals[c.TTL], c)
			}
		case c.Try: // it may be a repeat
			tries, renewals[c.TTL] = append(tries, c), append(renewals[c.TTL], c)
		default:
			joins = append(joins, c)
			v.tail++
		}
	}
	for name, v := range r.views {
		s.narrow(name, v)
		buckets = append(buckets, bucket(name))
	}
	slices.Sort(buckets)

	if len(removals) > 0 {
		statements = d.remove(d.keys(removals))
	}
	if len(untidy) > 0 {
		statements = append(statements, d.Delete+" WHERE "+d.in("name", untidy)+" AND "+d.lapsed())
	}
	for span, group := range delays {
		statements = append(statements, d.delay(group, span))
	}
	for span, group := range revocations {
		statements = append(statements, d.revoke(group, span)...)
	}
	for _, ttl := range slices.Sorted(maps.Keys(renewals)) { // of two for one claim, the longer must count
		statements = append(statements, d.renew(renewals[ttl], ttl))
	}
	if len(joins) > 0 {
		statements = append(statements, d.join(joins))
	}
	for _, c := range tries {
		statements = append(statements, d.try(c))
	}
	statements = append(statements, cargo.statements()...)
	var own []*call
	for _, p := range calls {
		if c := &p.In; c.Held || c.verb == release && c.TTL > 0 || (c.verb == enqueue || c.verb == renew) && r.views[c.Name].extent == front {
			own = append(own, c)
		}
	}
	if len(own) > 0 {
		statements = append(statements, d.selectClaims(otherPart, d.keys(own))+unlimited)
	}
	wholes, fronts := r.reads(d, len(joins)+len(tries)+len(cargo.tries))
	return r, slices.Concat(statements, wholes, fronts), slices.Compact(buckets)
}

// narrow makes a view that would be whole read only the front of a long queue.
func (s *Store) narrow(name string, v *view) {
	if _, crowded := s.crowds.Load(name); v.extent == whole && (crowded || v.crowded) {
		v.extent, v.counted = front, max(v.counted, s.waiters.greatestLimit(name))
		if v.tail > 0 {
			v.tail = roundUp(v.tail + 1) // with the claim ahead of those that join
		}
	}
}

// remember notes whether a front was worth reading as one.
func (s *Store) remember(name string, v *view) {
	if v.extent == front && v.complete() {
		s.crowds.Delete(name)
	} else if v.extent == front {
		s.crowds.Store(name, true)
	}
}

// digest answers the calls that a committed transaction has decided, wakes the
// claims that it has unblocked, and returns what is left to do.
func (s *Store) digest(ctx context.Context, r *result, calls []*pending, resent bool) (rest []*pending, chores map[string]chore) {
	chores = map[string]chore{}
	for name, v := range r.views {
		next := v.chore
		switch {
		case r.overflowed(v):
			next.crowded, next.wakeAll = true, v.wakeAll || len(v.removed) > 0
			chores[name] = next
		case !v.tidy && v.hasLapsed():
			next.tidy = true
			chores[name] = next
		}
	}
	for _, p := range calls {
		_, unfinished := chores[p.In.Name]
		if st, decided := s.decide(&p.In, r, unfinished); decided {
			s.answer(p, st, resent, r)
		} else {
			rest = append(rest, p)
		}
	}
	var wakes []Wake
	for name, v := range r.views {
		if v.extent == keysOnly || r.overflowed(v) {
			continue
		}
		s.remember(name, v)
		// What a transaction read is as durable as what it wrote.
		wakes = append(wakes, v.wakes(name, r.grace == nil && (!r.replicated || len(v.removed) > 0))...)
	}
	wakes = slices.DeleteFunc(wakes, func(k Wake) bool { // the reply tells them
		return slices.ContainsFunc(calls, func(p *pending) bool { return p.In.ID == k.ID && p.Out.Token != 0 && p.Out.State == driver.Holding })
	})
	s.wake(ctx, wakes, r.replicated)
	for name, v := range r.views {
		if v.extent != keysOnly && !r.overflowed(v) {
			s.waiters.review(name, v, r, unknown)
		}
	}
	return rest, chores
}

// decide returns a call's answer, unless that takes another transaction. unfinished
// says that its name has a chore left.
func (s *Store) decide(c *call, r *result, unfinished bool) (st driver.Status, decided bool) {
	if c.verb == swap {
		return r.swapped(c)
	}
	v := r.views[c.Name]
	st = v.answer(c, r.began)
	if c.verb == enqueue && c.Cargo != nil {
		if st, decided = r.found(c, st); !decided {
			c.expired = true
			return st, false
		}
		if s.noteResult(st.Found); st.State == driver.Busy && st.Found != nil { // whatever the queue is like
			return st, true
		}
	}
	return st, !unfinished || c.verb == release || c.Held || !r.overflowed(v) && st.State == driver.Holding
}

func (s *Store) answer(p *pending, st driver.Status, resent bool, r *result) {
	if st.Grace = r.grace; p.In.verb != release && p.In.verb != swap && st.State == driver.Holding {
		s.waiters.held.Store(true)
	}
	switch p.Out = st; {
	case p.In.verb == release && resent: // the first copy may have removed it
		p.Out.State = driver.Holding
	case st.State == driver.Waiting:
		s.await(p.In.ID, st.Token, r)
		if a := s.access[Primary(s)]; a.crowded.Load() {
			p.Out.Recheck = a.onBeat(st.Recheck, p.In.TTL)
		}
	default:
		s.waiters.Remove(p.In.ID)
	}
}
