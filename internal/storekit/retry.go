package storekit

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/driver"
)

// IsNotNow reports whether a store has turned a request away for the moment.
func IsNotNow(err error) bool {
	_, ok := errors.AsType[*driver.NotNow](err)
	return ok
}

// A Retry says for how long a request is sent again, counted from its first failure.
type Retry struct {
	NotNow time.Duration // while the store says "not now"
	Outage time.Duration // after any other failure that is not final
}

// Do returns the request's last error. It gives up at once if the store asks for a
// pause that would outlast the limit or ctx.
func (r Retry) Do(ctx context.Context, request func() error) error {
	err := request()
	for n, began := 0, time.Now(); err != nil && !IsFinal(err); n++ {
		left := r.Outage - time.Since(began)
		if IsNotNow(err) {
			left = r.NotNow - time.Since(began)
		}
		if deadline, ok := ctx.Deadline(); ok {
			left = min(left, time.Until(deadline))
		}
		if left <= AskedPause(err, 0) || !Pause(ctx, AskedPause(err, Backoff(n, 20*time.Millisecond, time.Second))) {
			break
		}
		err = request()
	}
	return err
}
