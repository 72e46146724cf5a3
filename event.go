package baton

import (
	"context"
	"time"
)

// An EventKind says what an [Event] reports. Observers must ignore kinds that
// they do not know.
type EventKind int

// Every wait begins with EventAsked and ends with one EventGranted or
// EventGaveUp. Every hold then ends with one EventReleased or EventLost.
// Re-entering a hold causes no event.
const (
	EventAsked       EventKind = iota + 1 // a wait began
	EventQueued                           // the claim is in the queue and has to wait
	EventGranted                          // the wait ended in a hold
	EventGaveUp                           // the wait ended with Err
	EventRenewed                          // a hold's lease was extended
	EventRenewFailed                      // one renewal of a hold failed with Err
	EventReleased                         // the hold ended by Unlock, or with Err by Close
	EventLost                             // the hold ended with Err, which matches ErrLost
	EventReplayed                         // package idempotent answered with a stored response
	EventRevoked                          // after EventLost: the store keeps the claim in the way for longer
	EventLooked                           // package once or idempotent asked the store for a result, and got an answer or Err
)

// An Event is a step in the life of a claim, as given to [Observe].
type Event struct {
	Kind  EventKind
	Name  string
	Mode  string    // "exclusive", "shared" or "counted"
	Token int64     // zero while the claim has none
	Since time.Time // when the wait began; in the events after EventGranted, when the hold began
	Err   error

	// Queued is the part of the wait that was spent behind other claims. The
	// rest went to the store: its answers, its outages and its wait after a loss.
	Queued time.Duration

	// Until is set for EventGranted and EventRenewed. The hold is lost at
	// the latest Until reported so far, and its lease then lasts for at
	// least the margin.
	Until  time.Time
	Margin time.Duration // set with Until

	// StopBy is set for EventLost, and put off by each EventRevoked. The work
	// must have stopped by then, since another hold may begin.
	StopBy time.Time
}

// Report passes an event to the observers that the Locker was made with. It is
// for packages that build on a Locker.
func (l *Locker) Report(ctx context.Context, e Event) { l.defaults.report(ctx, e) }

func (s *settings) report(ctx context.Context, e Event) {
	for _, observe := range s.observers {
		observe(ctx, e)
	}
}
