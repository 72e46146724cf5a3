package baton

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/internal/storekit"
)

func init() {
	holds.CoreOf = func(locker interface{ Driver() driver.Driver }) holds.Core {
		l := locker.(*Locker)
		return holds.Core{
			TTL: l.defaults.ttl, Open: l.calls, Carry: l.carry,
			CallTimeout: func() time.Duration { return l.deadlines.timeout(l.defaults.ttl) },
			ForHandles:  func() { l.defaults.forHandle = true },
		}
	}
}

func (l *Locker) carry(ctx context.Context, name string, trip *holds.Trip, fn func(context.Context) error) error {
	s := *l.defaults
	s.trip = trip
	_, err := l.do(ctx, []string{name}, fn, &s, 0)
	return err
}

// carry is queue for a try with cargo. What the store found is good only for a grant
// in the same reply, so this never waits for one.
func (w *waiter) carry(c *claim) error {
	for failures := 0; ; failures++ {
		st, err := w.poll(c)
		if err != nil {
			c.absent = storekit.IsFinal(err) && !w.unsure && c.token == 0
			if errors.Is(err, errors.ErrUnsupported) {
				return holds.ErrNotCarried
			}
			return err
		}
		if w.failure == nil {
			return w.carried(c, st)
		}
		if c.token != 0 || time.Since(w.began) > outageAfter && !storekit.IsNotNow(w.failure) { // an outage should be reported quickly
			return storekit.Unavailable(w.failure)
		}
		if err := w.sleep(nil, storekit.AskedPause(w.failure, backoff(failures, w.ttl))); err != nil {
			return err
		}
	}
}

func (w *waiter) carried(c *claim, st driver.Status) error {
	w.trip.Found, c.absent = st.Found, st.State == driver.Busy && !w.unsure
	switch {
	case st.State == driver.Holding && st.Grace == nil:
		return nil
	case st.State == driver.Busy && st.Found == nil && !w.trip.Patient:
		return w.busy()
	}
	return holds.ErrNotCarried
}

// deliver is release for a claim whose cargo has a result. Its caller must know
// whether that is stored, so the retries are not left to the background.
func (c *claim) deliver(strict bool) error {
	gone := false
	err := holds.Saving.Do(c.locker.calls, func() error {
		err := c.remove(c.locker.deadlines.forCall(c.ttl), time.Time{}, strict)
		if strict, gone = false, errors.Is(err, driver.ErrGone); gone { // after a failure, "gone" proves nothing
			return nil
		}
		return err
	})
	if gone {
		return errGone
	}
	if err != nil {
		c.trip.Back, c.trip.Failed = nil, err
		c.releaseLater(time.Time{})
	}
	return nil
}
