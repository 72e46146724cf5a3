package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/nest"
	"github.com/baton/baton/internal/watchdog"
)

// A hold is the right to run the command: a lock, or that of an enclosing run.
type hold struct {
	name    string
	token   int64
	ctx     context.Context        // ends when it is lost, with the reason
	env     []string               // what nested runs need
	drain   func() <-chan struct{} // closed when no nested run uses it
	release func() error
}

func (r *runner) acquire(ctx context.Context) (*hold, error) {
	outer, err := r.enclosing(ctx)
	switch {
	case err != nil:
		return nil, err
	case outer != nil:
		return r.reenter(outer)
	}
	return r.lock(ctx)
}

// connect returns when ctx ends, although a store's client may not. The attempt
// then ends with the process, having claimed nothing.
func (r *runner) connect(ctx context.Context) error {
	if r.locker != nil {
		return nil
	}
	var locker *baton.Locker
	done := make(chan error, 1)
	go func() {
		var err error
		locker, err = open(ctx, r.store, r.defaults()...)
		done <- err
	}()
	select {
	case err := <-done:
		r.locker = locker
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *runner) lock(ctx context.Context) (*hold, error) {
	if err := r.connect(ctx); err != nil {
		return nil, err
	}
	host, err := nest.Listen()
	if err != nil {
		return nil, &exitError{exitCannotRun, err}
	}
	line := showWaiting(ctx, r.locker, r.name)
	lock, err := r.locker.Lock(ctx, r.name, append(r.options(), baton.Observe(func(_ context.Context, e baton.Event) {
		switch e.Kind {
		case baton.EventQueued:
			line.token.Store(e.Token)
		case baton.EventGranted, baton.EventRenewed:
			r.dog.Extend(e.Until)
		}
	}))...)
	line.stop()
	if err != nil {
		host.Close()
		return nil, err
	}
	host.Offer(lock.Context(), nest.Hold{Store: nest.Fingerprint(r.store), Name: r.name, Mode: r.mode(), Token: lock.Token(), Owner: r.owner})
	return &hold{
		name: r.name, token: lock.Token(), ctx: lock.Context(), env: []string{host.Env()}, drain: host.Drain,
		release: func() error {
			host.Close()
			// Locker.Close goes on trying for a while after this.
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			return lock.Unlock(ctx)
		},
	}, nil
}

// enclosing returns the run that this one is nested in and that holds the same
// name in the same store, or nil.
func (r *runner) enclosing(ctx context.Context) (outer *nest.Guest, err error) {
	for _, guest := range nest.Join(ctx, r.name) {
		same := false
		if outer == nil && err == nil {
			same, err = r.sameStore(ctx, guest.Hold)
		}
		if same {
			outer = guest
		} else {
			guest.Leave()
		}
	}
	return outer, err
}

// sameStore asks the store if the URLs differ, since one store has many.
func (r *runner) sameStore(ctx context.Context, h nest.Hold) (bool, error) {
	if h.Store == nest.Fingerprint(r.store) {
		return true, nil
	}
	if err := r.connect(ctx); err != nil {
		return false, err
	}
	claims, err := r.locker.List(ctx, r.name)
	return slices.ContainsFunc(claims, func(c baton.Claim) bool {
		return c.Name == h.Name && c.Token == h.Token && c.Owner == h.Owner
	}), err
}

func (r *runner) reenter(outer *nest.Guest) (*hold, error) {
	lost := fmt.Errorf("lock %q: %w by the enclosing run", r.name, baton.ErrLost)
	if outer.Lost {
		outer.Leave()
		return nil, lost
	}
	if outer.Mode != "exclusive" && outer.Mode != r.mode() {
		outer.Leave()
		return nil, usagef("lock %q: the enclosing run holds it as %s, so waiting for it as %s would never end", r.name, outer.Mode, r.mode())
	}
	// If this process is killed, the hold must last until the command is dead.
	// That takes a watchdog that has inherited the connection.
	dog, err := watchdog.Start(r.grace, outer.Conn())
	if err != nil {
		outer.Leave()
		return nil, &exitError{exitCannotRun, err}
	}
	r.dog.Close()
	r.dog = dog
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		outer.Wait()
		cancel(lost)
	}()
	r.dog.Extend(time.Now().AddDate(100, 0, 0)) // the enclosing run's watchdog keeps the deadline
	unused := make(chan struct{})               // runs nested in this one are the enclosing run's guests
	close(unused)
	return &hold{
		name: r.name, token: outer.Token, ctx: ctx,
		drain:   func() <-chan struct{} { return unused },
		release: func() error { outer.Leave(); return nil },
	}, nil
}
