package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// A graceNotice tells the user, once for each, of the waits of a store that may have
// forgotten claims. It is a Locker's log handler, since only the log has them.
type graceNotice struct {
	say func(message string)

	mu  sync.Mutex
	end time.Time // of the wait that was last reported
}

func (n *graceNotice) tell(grace *driver.Grace) {
	const sameWait = 2 * time.Second // a slow reply makes its end seem later
	n.mu.Lock()
	defer n.mu.Unlock()
	end := time.Now().Add(grace.Left)
	if end.Sub(n.end) > sameWait {
		rounded := driver.Grace{Reason: grace.Reason, Left: max(time.Second, grace.Left.Round(time.Second))}
		n.say("waiting for the store: " + rounded.Error())
	}
	if end.After(n.end) {
		n.end = end
	}
}

func (n *graceNotice) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		var grace *driver.Grace
		if err, ok := attr.Value.Any().(error); ok && errors.As(err, &grace) {
			n.tell(grace)
		}
	}
	return nil
}

func (*graceNotice) Enabled(context.Context, slog.Level) bool { return true }
func (n *graceNotice) WithAttrs([]slog.Attr) slog.Handler     { return n }
func (n *graceNotice) WithGroup(string) slog.Handler          { return n }

// connectToLock is connect before a new hold. It sits out the wait of a store that has
// just started, if the flags allow that long; if not, they end the attempt to lock.
func (r *runner) connectToLock(ctx context.Context) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	grace := storekit.OpeningGrace(r.locker.Driver())
	if grace == nil {
		return nil
	}
	r.notice.tell(grace)
	if r.limited() && grace.Left > cmp.Or(r.wait, r.ttl) {
		return nil
	}
	defer r.spend(time.Now())
	storekit.Pause(ctx, grace.Left)
	return ctx.Err()
}
