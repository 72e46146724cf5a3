package gocronbaton

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/baton/baton"
)

var errNotLeader = errors.New("gocronbaton: this host is not the leader")

// An Elector is a gocron.Elector. It leads only while [Elector.Run] runs.
type Elector struct {
	locker *baton.Locker
	name   string
	skew   time.Duration
	hold   atomic.Pointer[baton.Lock] // nil unless it leads
}

// NewElector returns an Elector that stands for the lock with this name.
//
// The hosts' clocks may differ by skew. A new leader waits that long before it
// runs anything, or its clock could still reach a tick that the last leader has
// run. Ticks in that time are skipped.
func NewElector(locker *baton.Locker, name string, skew time.Duration) (*Elector, error) {
	if locker == nil || skew < 0 {
		return nil, fmt.Errorf("gocronbaton: %w Elector: it needs a locker, and a skew of at least 0", baton.ErrInvalid)
	}
	return &Elector{locker: locker, name: name, skew: skew}, nil
}

// Run stands for election, through outages and again after a loss, until ctx ends.
// It then resigns and returns nil. Shut the scheduler down first, so that its jobs
// end before another host leads.
func (e *Elector) Run(ctx context.Context) error {
	err := e.locker.Lead(ctx, e.name, func(ctx context.Context) error {
		select {
		case <-time.After(e.skew):
			e.hold.Store(baton.Held(ctx, e.name))
			defer e.hold.Store(nil)
			<-ctx.Done()
		case <-ctx.Done():
		}
		return context.Cause(ctx)
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// IsLeader returns nil while this host leads. It makes no request.
func (e *Elector) IsLeader(context.Context) error {
	if hold := e.hold.Load(); hold != nil {
		return hold.Err()
	}
	return errNotLeader
}
