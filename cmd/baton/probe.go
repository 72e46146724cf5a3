package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

const (
	// probeTTL is short because the probe sits through a third of it.
	probeTTL     = 4 * time.Second
	probeTimeout = 15 * time.Second
)

// A probe takes one lock through its life, a step at a time.
type probe struct {
	name            string
	store           driver.Driver
	locker          *baton.Locker
	held            *baton.Lock
	renewed, queued chan struct{}
	roundTrip       time.Duration
}

func newProbe() *probe {
	return &probe{name: "baton-doctor-" + rand.Text(), renewed: make(chan struct{}), queued: make(chan struct{})}
}

// closeAt closes c at the first event of a kind.
func closeAt(kind baton.EventKind, c chan struct{}) baton.Option {
	once := sync.OnceFunc(func() { close(c) })
	return baton.Observe(func(_ context.Context, e baton.Event) {
		if e.Kind == kind {
			once()
		}
	})
}

func (p *probe) connect(ctx context.Context, store string) (err error) {
	if p.store, err = openDriver(ctx, store); err != nil {
		return err
	}
	p.locker, err = newLocker(newUpkeep(p.store), baton.Logger(slog.New(&graceNotice{say: warn})),
		baton.TTL(probeTTL), closeAt(baton.EventRenewed, p.renewed), closeAt(baton.EventQueued, p.queued))
	return err
}

// lock times a few grants, each one request in most stores, and keeps the last.
func (p *probe) lock(ctx context.Context) (err error) {
	took := make([]time.Duration, 5)
	for i := range took {
		if p.held != nil {
			if err := p.held.Unlock(ctx); err != nil {
				return err
			}
		}
		began := time.Now()
		if p.held, err = p.locker.Lock(ctx, p.name); err != nil {
			return err
		}
		took[i] = time.Since(began)
	}
	slices.Sort(took)
	p.roundTrip = took[len(took)/2]
	if second, err := p.locker.TryLock(ctx, p.name); err == nil {
		return errors.Join(errors.New("the store granted a lock twice"), second.Unlock(ctx))
	} else if !errors.Is(err, baton.ErrBusy) {
		return err
	}
	return nil
}

func (p *probe) renew(ctx context.Context) error {
	select {
	case <-p.renewed:
	case <-p.held.Context().Done():
	case <-ctx.Done():
		return errors.New("the lease was not renewed")
	}
	return p.held.Err()
}

func (p *probe) handOver(ctx context.Context) error {
	first := p.held
	released := make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		if p.locker.Driver().Features().Fair {
			select {
			case <-p.queued:
			case <-ctx.Done():
			}
		}
		released <- first.Unlock(context.WithoutCancel(ctx))
	}()
	var err error
	p.held, err = p.locker.Lock(ctx, p.name)
	cancel()
	if err := errors.Join(err, <-released); err != nil {
		return err
	}
	if p.held.Token() <= first.Token() {
		return fmt.Errorf("the token went from %d to %d", first.Token(), p.held.Token())
	}
	return nil
}

func (p *probe) unlock(ctx context.Context) error {
	if err := p.held.Unlock(ctx); err != nil {
		return err
	}
	// Unlock takes no answer for success; a free name proves it.
	var err error
	if p.held, err = p.locker.TryLock(ctx, p.name); err != nil {
		return err
	}
	return p.held.Unlock(ctx)
}

func (p *probe) close() {
	if p.held != nil {
		_ = p.held.Unlock(context.Background())
	}
	if p.locker != nil {
		_ = p.locker.Close()
	}
}
