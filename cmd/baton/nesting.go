package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/nestedrun"
)

// reenter joins the enclosing runs that hold any of the names in the same store.
func (r *runner) reenter(ctx context.Context, h *hold) error {
	guests, err := nestedrun.Join(ctx, r.names)
	if err != nil {
		return &exitError{exitCannotRun, err}
	}
	for _, outer := range guests {
		same := false
		if err == nil && h.tokens[outer.Name] == 0 {
			same, err = r.sameStore(ctx, outer.Hold)
		}
		if same {
			err = r.join(h, outer)
		} else {
			outer.Leave()
		}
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
	h.add(ctx, func(bool) error {
		outer.Leave()
		return nil
	})
	go func() {
		outer.Wait()
		cancel(lost)
	}()
	switch {
	case outer.Lost:
		return lost
	case outer.Mode != "exclusive" && outer.Mode != r.mode:
		return usagef("lock %q: the enclosing run holds it as %s, so waiting for it as %s would never end", outer.Name, outer.Mode, r.mode)
	}
	h.tokens[outer.Name], h.guests = outer.Token, append(h.guests, outer)
	return nil
}

// offer lets nested runs use this run's store and re-enter its locks. For a name
// that it re-entered, they are guests of the enclosing run.
func (r *runner) offer(_ context.Context, h *hold) error {
	var offers []nestedrun.Hold
	for _, name := range r.names {
		if !slices.ContainsFunc(h.guests, func(g *nestedrun.Guest) bool { return g.Name == name }) {
			offers = append(offers, nestedrun.Hold{Name: name, Mode: r.mode, Token: h.tokens[name], Owner: r.owner, Once: r.once > 0})
		}
	}
	if offers == nil {
		offers = []nestedrun.Hold{{}} // only the store
	}
	for _, offer := range offers {
		offer.Store, offer.URL = nestedrun.Fingerprint(r.store), r.store
		host, err := nestedrun.Offer(h.ctx, offer, isLocal(r.store))
		if err != nil {
			return &exitError{exitCannotRun, err}
		}
		h.hosts = append(h.hosts, host)
		h.add(h.ctx, func(bool) error {
			host.Close()
			return nil
		})
	}
	return nil
}
