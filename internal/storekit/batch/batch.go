// Package batch sends the calls that are pending at one moment as one request.
// A lone call goes at once, and batches grow only while the store is busy.
package batch

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stallAfter is how long calls wait for a free lane before they get an
	// extra one, so that a stalled connection does not hold up the renewals
	// behind it.
	stallAfter = 100 * time.Millisecond
	// maxExtraLanes keeps a store that is merely slow from getting ever more
	// requests. Urgent calls may open as many again.
	maxExtraLanes = 2
	// moreWithin is how long a call waits for the one that it has announced.
	moreWithin = time.Millisecond
)

// A Call is one request and, once sent, its result.
type Call[In, Out any] struct {
	In  In
	Out Out
	Err error

	ctx  context.Context
	done func(Out, error) // from Start
	sent chan struct{}    // for Do, if another goroutine sends the call
	left atomic.Bool      // done has been called

	key     string           // from Batcher.Key
	repeats []*Call[In, Out] // those that came before it was sent
}

// A Batcher gathers calls. Set its fields before the first call.
type Batcher[In, Out any] struct {
	// Send makes one request and sets each call's Out or Err. An error that
	// it returns goes to all the calls. It must return by ctx's deadline.
	Send func(ctx context.Context, calls []*Call[In, Out]) error
	// Size is the most calls in one request.
	Size int
	// Places, if set, lets a large call count as several. The last of a request may go over Size.
	Places func(*In) int
	// Lanes is how many requests are in flight while none is stalled.
	Lanes int
	// Stall, if set, replaces the 100 ms after which a request counts as stalled.
	Stall time.Duration
	// Urgent, if set, picks the calls that go before all others.
	Urgent func(*In) bool
	// More, if set, picks the calls that wait for the next call, to travel with it.
	More func(*In) bool
	// Yield lets the goroutines that are ready to run add their calls to one from Start.
	// Those that one request has woken then come back in one request.
	Yield bool
	// Key, if set, names the calls of Do that their callers repeat when no answer
	// comes, and is empty for others. A repeat shares the result of a call that has
	// not been sent yet, so it adds no work for a store that is behind.
	Key func(*In) string

	mu              sync.Mutex
	urgent, regular []*Call[In, Out]
	unsent          map[string]*Call[In, Out] // by key
	flying          int
	yielding        bool        // a lane is about to take the pending calls
	stall           *time.Timer // runs while calls are pending
}

func (b *Batcher[In, Out]) stallAfter() time.Duration { return cmp.Or(b.Stall, stallAfter) }

// Do returns the call's result, or an error once ctx has ended. The request may
// then still be on its way.
func (b *Batcher[In, Out]) Do(ctx context.Context, in In) (Out, error) {
	c := &Call[In, Out]{In: in, ctx: ctx}
	if b.admit(c) {
		b.send([]*Call[In, Out]{c})
		if calls := b.next(); calls != nil {
			go b.runLane(calls)
		}
		return c.Out, c.Err
	}
	select {
	case <-c.sent:
		return c.Out, c.Err
	case <-ctx.Done():
		return *new(Out), ctx.Err()
	}
}

// Start is Do that returns at once, and has the sender call done, which must
// not block.
func (b *Batcher[In, Out]) Start(ctx context.Context, in In, done func(Out, error)) {
	if c := (&Call[In, Out]{In: in, ctx: ctx, done: done}); b.admit(c) {
		go b.runLane([]*Call[In, Out]{c})
	}
}

// admit gives the call a lane, or queues it and returns false.
func (b *Batcher[In, Out]) admit(c *Call[In, Out]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unsent == nil {
		b.unsent = map[string]*Call[In, Out]{}
	}
	none := len(b.urgent)+len(b.regular) == 0
	goes := b.flying < b.Lanes && (b.More == nil || !b.More(&c.In))
	yields := b.Yield && c.done != nil
	if none && goes && !yields {
		b.flying++
		return true
	}
	if c.done == nil {
		if c.sent = make(chan struct{}); b.shareLocked(c) {
			return false
		}
	}
	if b.Urgent != nil && b.Urgent(&c.In) {
		b.urgent = append(b.urgent, c)
	} else {
		b.regular = append(b.regular, c)
	}
	patience := b.stallAfter()
	if b.flying < b.Lanes { // it waits only for the next call
		patience = moreWithin
	}
	switch {
	case b.stall == nil:
		b.stall = time.AfterFunc(patience, b.overtake)
	case none:
		b.stall.Reset(patience)
	}
	switch {
	case !goes || b.yielding:
	case yields:
		b.flying, b.yielding = b.flying+1, true
		go b.yieldAndRun()
	default:
		b.flying++
		go b.runLane(b.takeLocked())
	}
	return false
}

func (b *Batcher[In, Out]) yieldAndRun() {
	runtime.Gosched()
	b.mu.Lock()
	b.yielding = false
	b.mu.Unlock()
	b.runLane(b.next())
}

// shareLocked reports whether the call is a repeat that need not be sent.
func (b *Batcher[In, Out]) shareLocked(c *Call[In, Out]) bool {
	if b.Key != nil {
		c.key = b.Key(&c.In)
	}
	if first := b.unsent[c.key]; first != nil && first.ctx.Err() == nil {
		if first.repeats = append(first.repeats, c); outlasts(c.ctx, first.ctx, 0) {
			first.ctx = c.ctx // its own caller still returns in time
		}
		return true
	}
	if c.key != "" {
		b.unsent[c.key] = c
	}
	return false
}

// unlistLocked keeps repeats from joining calls that have left the queues.
func (b *Batcher[In, Out]) unlistLocked(calls []*Call[In, Out]) {
	for _, c := range calls {
		if c.key != "" && b.unsent[c.key] == c {
			delete(b.unsent, c.key)
		}
	}
}

// runLane sends the calls, and then others until none is pending.
func (b *Batcher[In, Out]) runLane(calls []*Call[In, Out]) {
	for ; calls != nil; calls = b.next() {
		b.send(calls)
	}
}

// overtake opens an extra lane.
func (b *Batcher[In, Out]) overtake() {
	b.mu.Lock()
	ended := slices.Concat(dropEnded(&b.urgent), dropEnded(&b.regular))
	b.unlistLocked(ended)
	limit := b.Lanes + maxExtraLanes
	if len(b.urgent) > 0 || b.Urgent == nil {
		limit += maxExtraLanes
	}
	var calls []*Call[In, Out]
	if b.flying < limit {
		if calls = b.takeLocked(); calls != nil {
			b.flying++
		}
	} else if len(b.urgent)+len(b.regular) > 0 {
		b.stall.Reset(b.stallAfter())
	}
	b.mu.Unlock()
	if calls != nil {
		go b.runLane(calls)
	}
	for _, c := range ended {
		c.Err = c.ctx.Err()
		c.finish()
	}
}

// dropEnded takes the calls whose contexts have ended out of a queue.
func dropEnded[In, Out any](queue *[]*Call[In, Out]) (ended []*Call[In, Out]) {
	*queue = slices.DeleteFunc(*queue, func(c *Call[In, Out]) bool {
		if c.ctx.Err() == nil {
			return false
		}
		ended = append(ended, c)
		return true
	})
	return ended
}

// next returns the calls for a lane's next request, or nil and gives up the lane.
func (b *Batcher[In, Out]) next() (calls []*Call[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if calls = b.takeLocked(); calls == nil {
		b.flying--
	}
	return calls
}

// takeLocked removes one request's calls from the queues.
func (b *Batcher[In, Out]) takeLocked() []*Call[In, Out] {
	calls, room := b.take(&b.urgent, b.Size)
	if rest, _ := b.take(&b.regular, room); calls == nil {
		calls = rest
	} else {
		calls = append(calls, rest...)
	}
	b.unlistLocked(calls)
	switch {
	case calls == nil:
	case len(b.urgent)+len(b.regular) == 0:
		b.stall.Stop()
	default:
		b.stall.Reset(b.stallAfter())
	}
	return calls
}

func (b *Batcher[In, Out]) take(from *[]*Call[In, Out], room int) (taken []*Call[In, Out], left int) {
	n := 0
	for ; n < len(*from) && room > 0; n++ {
		if room--; b.Places != nil {
			room -= b.Places(&(*from)[n].In) - 1
		}
	}
	if n == 0 {
		return nil, room
	}
	taken = (*from)[:n:n]
	if *from = (*from)[n:]; len(*from) == 0 {
		*from = nil
	}
	return taken, room
}

// send runs the calls that are still wanted, under the context that lasts longest.
func (b *Batcher[In, Out]) send(calls []*Call[In, Out]) {
	var longest context.Context
	live := calls[:0]
	for _, c := range calls {
		if c.Err = c.ctx.Err(); c.Err != nil {
			c.finish()
			continue
		}
		if longest == nil || outlasts(c.ctx, longest, 0) {
			longest = c.ctx
		}
		live = append(live, c)
	}
	if len(live) == 0 {
		return
	}
	for _, c := range live {
		if c.done != nil && outlasts(longest, c.ctx, b.stallAfter()) {
			defer context.AfterFunc(c.ctx, c.leave)()
		}
	}
	err := b.Send(longest, live)
	for _, c := range live {
		if err != nil {
			c.Err = err
		}
		c.finish()
	}
}

// leave ends a started call at its own deadline, while its request goes on.
func (c *Call[In, Out]) leave() {
	if !c.left.Swap(true) {
		c.done(*new(Out), c.ctx.Err())
	}
}

func (c *Call[In, Out]) finish() {
	for _, repeat := range c.repeats {
		repeat.Out, repeat.Err = c.Out, c.Err
		close(repeat.sent)
	}
	switch {
	case c.done != nil:
		if !c.left.Swap(true) {
			c.done(c.Out, c.Err)
		}
	case c.sent != nil:
		close(c.sent)
	}
}

// outlasts reports whether a ends more than by after b.
func outlasts(a, b context.Context, by time.Duration) bool {
	endA, boundA := a.Deadline()
	endB, boundB := b.Deadline()
	return boundB && (!boundA || endA.Sub(endB) > by)
}
