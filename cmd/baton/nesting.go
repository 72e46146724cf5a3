package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/nestedrun"
)

// longTurn is how long a run waits for its turn before it says so.
const longTurn = 5 * time.Second

// reenter joins the enclosing runs that hold any of the names in the same store. With
// --any it joins the innermost, whose name is then the run's only one.
func (r *runner) reenter(ctx context.Context, h *hold) error {
	guests, err := nestedrun.Join(ctx, r.names)
	if err != nil {
		return &exitError{exitCannotRun, err}
	}
	for _, outer := range guests {
		same := false
		if err == nil && h.tokens[outer.Name] == 0 && (!r.any || len(h.guests) == 0) {
			same, err = r.sameStore(ctx, outer.Hold)
		}
		if same {
			err = r.join(h, outer)
		} else {
			outer.Leave()
		}
	}
	if r.any && len(h.guests) > 0 {
		r.names = []string{h.guests[0].Name}
	}
	return err
}

// sameStore asks the store if the URLs differ, since one store has many.
func (r *runner) sameStore(ctx context.Context, h nestedrun.Hold) (bool, error) {
	if h.Store == nestedrun.Fingerprint(r.store) {
		return true, nil
	}
	if err := r.connect(ctx); err != nil {
		return false, err
	}
	claims, err := r.locker.Holders(ctx, h.Name)
	return slices.ContainsFunc(claims, func(c baton.Claim) bool { return c.Token == h.Token && c.Owner == h.Owner }), err
}

func (r *runner) join(h *hold, outer *nestedrun.Guest) error {
	lost := fmt.Errorf("lock %q: %w by the enclosing run", outer.Name, baton.ErrLost)
	ctx, cancel := context.WithCancelCause(context.Background())
	h.add(ctx, func() error {
		defer outer.Leave()
		return context.Cause(ctx)
	})
	// The command has the enclosing run's grace, which that run's watchdog cuts short
	// if it must. Once that run is gone, what is left is this run's own.
	own := r.grace
	if !r.set.Changed("grace") {
		r.inherited = max(r.inherited, outer.Grace)
	}
	outer.Follow(func() { cancel(lost) }, func() {
		cancel(lost)
		r.deadline.stopBy(outer.Name, time.Now().Add(own))
	})
	switch weight := max(outer.Weight, 1); {
	case outer.Lost:
		return lost
	case outer.Mode != "exclusive" && outer.Mode != r.mode:
		return usagef("lock %q: the enclosing run holds it as %s, so waiting for it as %s would never end", outer.Name, outer.Mode, r.mode)
	case outer.Mode == "counted" && r.weight > weight:
		return usagef("lock %q: the enclosing run holds it with weight %d, so waiting for weight %d might never end", outer.Name, weight, r.weight)
	}
	h.tokens[outer.Name], h.guests = outer.Token, append(h.guests, outer)
	return nil
}

// takeTurns waits until no other run uses the holds that this one has re-entered. It
// takes them in sorted order, as the locks are.
func (r *runner) takeTurns(ctx context.Context, h *hold) error {
	slices.SortFunc(h.guests, func(a, b *nestedrun.Guest) int { return strings.Compare(a.Name, b.Name) })
	for _, outer := range h.guests {
		later, err := outer.AskTurn(ctx)
		if err != nil {
			return &exitError{exitCannotRun, err}
		}
		if later != nil {
			if err := r.awaitTurn(ctx, outer.Name, later); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *runner) awaitTurn(ctx context.Context, name string, turn <-chan struct{}) error {
	const sibling = "another run that is nested in the same hold"
	defer r.spend(time.Now())
	r.line.place.Store(&place{name: name})
	var timeout <-chan time.Time
	if r.limited() {
		timeout = time.After(r.wait)
	}
	for long := time.After(longTurn); ; {
		select {
		case <-turn:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-timeout:
			return fmt.Errorf("lock %q: %w, in use by %s", name, baton.ErrBusy, sibling)
		case <-long:
			r.line.say(fmt.Sprintf("lock %q: waiting for %s; they take turns, so they must not wait for each other, as in a pipe", name, sibling))
		}
	}
}

// offer lets nested runs use this run's store and re-enter its locks, also those that
// it has re-entered itself.
func (r *runner) offer(_ context.Context, h *hold) error {
	for _, name := range r.names {
		offer := nestedrun.Hold{Name: name, Mode: r.mode, Token: h.tokens[name], Owner: r.owner, Weight: r.weight}
		if i := slices.IndexFunc(h.guests, func(g *nestedrun.Guest) bool { return g.Name == name }); i >= 0 {
			offer = h.guests[i].Hold
		}
		offer.Store, offer.URL = nestedrun.Fingerprint(r.store), r.store
		offer.Once, offer.Grace = offer.Once || r.once > 0, r.deadline.times().Grace
		host, err := nestedrun.Offer(h.ctx, offer, isLocal(r.store))
		if err != nil {
			return &exitError{exitCannotRun, err}
		}
		h.hosts = append(h.hosts, host)
		h.add(h.ctx, func() error {
			host.Close()
			return nil
		})
	}
	return nil
}
