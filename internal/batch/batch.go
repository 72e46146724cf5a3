// Package batch sends the calls that are pending at one moment as one request.
// A lone call goes at once, and batches grow only while the store is busy.
package batch

import (
	"context"
	"sync"
	"time"

	"github.com/baton/baton/internal/stack"
)

// patience is how long calls wait for a free lane before they get an extra
// one, so that a stalled connection does not hold up the renewals behind it.
const patience = 100 * time.Millisecond

// A Call is one request and, once sent, its result.
type Call[In, Out any] struct {
	In  In
	Out Out
	Err error

	ctx  context.Context
	done sync.WaitGroup
}

// A Batcher gathers calls. Set its fields before the first Do.
type Batcher[In, Out any] struct {
	// Send makes one request and sets each call's Out or Err. An error that
	// it returns goes to all the calls. It must return by ctx's deadline.
	Send func(ctx context.Context, calls []*Call[In, Out]) error
	// Size is the most calls in one request.
	Size int
	// Lanes is how many requests are in flight while none is stalled.
	Lanes int

	spare sync.Pool // of *Call

	mu      sync.Mutex
	pending []*Call[In, Out]
	flying  int
	stall   *time.Timer // runs while calls are pending
}

// Do returns when the request that carried the call has ended, so that no later
// call of the same caller can overtake it.
func (b *Batcher[In, Out]) Do(ctx context.Context, in In) (Out, error) {
	c, reused := b.spare.Get().(*Call[In, Out])
	if !reused {
		c = new(Call[In, Out])
	}
	defer func() {
		*c = Call[In, Out]{}
		b.spare.Put(c)
	}()
	c.In, c.ctx = in, ctx
	c.done.Add(1)
	b.mu.Lock()
	if b.flying < b.Lanes && len(b.pending) == 0 {
		b.flying++
		b.mu.Unlock()
		stack.Grow()
		b.send([]*Call[In, Out]{c})
		if calls := b.next(); calls != nil {
			go b.drain(calls)
		}
		return c.Out, c.Err
	}
	if b.pending = append(b.pending, c); len(b.pending) == 1 {
		if b.stall == nil {
			b.stall = time.AfterFunc(patience, b.overtake)
		} else {
			b.stall.Reset(patience)
		}
	}
	b.mu.Unlock()
	c.done.Wait()
	return c.Out, c.Err
}

func (b *Batcher[In, Out]) drain(calls []*Call[In, Out]) {
	stack.Grow()
	for ; calls != nil; calls = b.next() {
		b.send(calls)
	}
}

// overtake opens an extra lane.
func (b *Batcher[In, Out]) overtake() {
	b.mu.Lock()
	b.flying++
	b.mu.Unlock()
	b.drain(b.next())
}

// next returns the calls for a lane's next request, or nil and gives up the lane.
func (b *Batcher[In, Out]) next() []*Call[In, Out] {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := min(len(b.pending), b.Size)
	if n == 0 {
		b.flying--
		return nil
	}
	calls := b.pending[:n:n]
	if b.pending = b.pending[n:]; len(b.pending) == 0 {
		b.pending = nil
		b.stall.Stop()
	} else {
		b.stall.Reset(patience)
	}
	return calls
}

// send runs the calls that are still wanted, under the context that lasts longest.
func (b *Batcher[In, Out]) send(calls []*Call[In, Out]) {
	var longest context.Context
	live := calls[:0]
	for _, c := range calls {
		if c.Err = c.ctx.Err(); c.Err != nil {
			c.done.Done()
			continue
		}
		if longest == nil || outlasts(c.ctx, longest) {
			longest = c.ctx
		}
		live = append(live, c)
	}
	if len(live) == 0 {
		return
	}
	err := b.Send(longest, live)
	for _, c := range live {
		if err != nil {
			c.Err = err
		}
		c.done.Done()
	}
}

func outlasts(a, b context.Context) bool {
	endA, boundA := a.Deadline()
	endB, boundB := b.Deadline()
	return boundB && (!boundA || endA.After(endB))
}
