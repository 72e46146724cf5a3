package runonce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/baton/baton"
)

// waits lets a Runner's calls for one ID share a wait, so that a crowd takes one place
// in the queue and causes one run.
type waits struct {
	mu   sync.Mutex
	byID map[string]*wait // those that can still be joined
}

// A wait is led by its first call. Others join until that call's run begins, so none
// is answered by a failure that began before it came.
type wait struct {
	joined bool          // guarded by waits.mu
	done   chan struct{} // closed when the rest is set

	// If all are nil, the leader's end says nothing about the others.
	stored           []byte
	failure, refusal error
}

func (d *delivery) shareWait(ctx context.Context, patience time.Duration) error {
	end := time.Now().Add(patience)
	for {
		w, leads := d.waits.join(d.IDs[0])
		if leads {
			return d.lead(ctx, w, max(time.Until(end), time.Nanosecond))
		}
		select {
		case <-w.done:
		case <-ctx.Done():
			return fmt.Errorf("waiting for another run: %w", errors.Join(ctx.Err(), context.Cause(ctx)))
		case <-time.After(time.Until(end)):
			return d.deliver(ctx, 0) // only the store can say that it is busy
		}
		switch {
		case w.stored != nil:
			return d.replay(ctx, d.IDs[0], bytes.Clone(w.stored))
		case w.failure != nil:
			d.Failed(w.failure)
			return nil
		case w.refusal != nil:
			return w.refusal
		}
	}
}

func (s *waits) join(id string) (w *wait, leads bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w = s.byID[id]; w != nil {
		w.joined = true
		return w, false
	}
	if s.byID == nil {
		s.byID = map[string]*wait{}
	}
	w = &wait{done: make(chan struct{})}
	s.byID[id] = w
	return w, true
}

func (d *delivery) lead(ctx context.Context, w *wait, patience time.Duration) error {
	d.wait = w
	defer close(w.done)
	defer d.closeWait()
	err := d.deliver(ctx, patience)
	switch w.stored = d.stored; {
	case ctx.Err() != nil:
	case d.ran:
		w.failure = d.out.Failure
	case errors.Is(err, ErrInterrupted), errors.Is(err, baton.ErrUnavailable):
		w.refusal = err
	}
	return err
}

// closeWait lets no more calls join the wait that d leads, and reports whether any has.
func (d *delivery) closeWait() (joined bool) {
	if d.wait == nil {
		return false
	}
	d.waits.mu.Lock()
	defer d.waits.mu.Unlock()
	if d.waits.byID[d.IDs[0]] == d.wait {
		delete(d.waits.byID, d.IDs[0])
	}
	return d.wait.joined
}

// keepForWaiters copies a value before the leader's caller can change it.
func (d *delivery) keepForWaiters(value []byte) {
	if d.closeWait() {
		d.stored = bytes.Clone(value)
	}
}
