package runonce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/internal/storekit"
)

const (
	// requestTimeout bounds a small request, and a new call's wait to make its first.
	requestTimeout = 5 * time.Second
	// notNowTimeout is how long a request waits for a store that says "not now".
	notNowTimeout = 10 * time.Second
	// slowestLink, in bytes a second, gives a large value more time, so that it is not
	// sent again while it is still on its way.
	slowestLink = 128 << 10

	// Requests in flight weigh no more than maxWeight together, which leaves the link and
	// the connections to the renewals. Each weighs its value's size, and at least leastWeight.
	maxWeight   = 2 << 20
	leastWeight = 16 << 10
	cargoWeight = 4 << 10 // those share their requests
	maxNewCalls = maxWeight / cargoWeight
)

var errOverloaded = fmt.Errorf("%w: more calls are waiting than it can serve", baton.ErrUnavailable)

// A store makes a Runner's requests about values, no faster than they are answered.
type store struct {
	values    driver.Responses
	forgetter driver.Forgetter // nil unless values is one
	swapper   driver.Swapper   // likewise
	core      *holds.Core

	link *semaphore.Weighted
	// newCalls bounds the calls that stand in line at link for their first request, so that
	// work which has begun gets through.
	newCalls *semaphore.Weighted
	size     atomic.Int64              // about that of the latest values, and so of the next
	failing  atomic.Pointer[time.Time] // since when every paced request has failed, or nil

	// saveFailed is set, if the store keeps no marks, from a failed save until it takes a value again.
	saveFailed atomic.Bool
}

func newStore(core *holds.Core, values driver.Responses) *store {
	s := &store{values: values, core: core, link: semaphore.NewWeighted(maxWeight), newCalls: semaphore.NewWeighted(maxNewCalls)}
	s.forgetter, _ = values.(driver.Forgetter)
	s.swapper, _ = values.(driver.Swapper)
	s.size.Store(slowestLink - 1) // unknown, so the first loads go a few at a time
	return s
}

func (s *store) keepsMarks() bool { return s.forgetter != nil }

// admit waits until a new call may make its first request, or refuses it. leave may be
// called again, on the same goroutine.
func (s *store) admit(ctx context.Context, weight int64) (leave func(), _ error) {
	placed := s.newCalls.TryAcquire(1)
	if !placed || !s.link.TryAcquire(weight) {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if !placed && s.newCalls.Acquire(limited, 1) != nil {
			return nil, errors.Join(context.Cause(ctx), errOverloaded)
		}
		if s.link.Acquire(limited, weight) != nil {
			s.newCalls.Release(1)
			return nil, errors.Join(context.Cause(ctx), errOverloaded)
		}
	}
	return func() {
		if weight > 0 {
			s.link.Release(weight)
			s.newCalls.Release(1)
			weight = 0
		}
	}, nil
}

// timeout gives a store that has been slow as much time as the Locker does.
func (s *store) timeout(size int64) time.Duration {
	return max(requestTimeout, s.core.CallTimeout()) + time.Duration(size/slowestLink)*time.Second
}

func weigh(size int64) int64 { return min(max(size, leastWeight), maxWeight) }

func (s *store) noteSize(size int) { s.size.Store(max(int64(size), s.size.Load()*7/8)) }

// paced makes a request for work that has begun, when there is room for it.
func (s *store) paced(ctx context.Context, size int64, call func(context.Context) error) error {
	began := time.Now()
	if err := s.link.Acquire(ctx, weigh(size)); err != nil {
		return errors.Join(context.Cause(ctx), errOverloaded)
	}
	defer s.link.Release(weigh(size))
	if since := s.failing.Load(); since != nil && min(time.Since(*since), time.Since(began)) > holds.Saving.Outage {
		return errOverloaded // or each in the line would sit out its own time-out
	}
	err := request(ctx, s.timeout(size), call)
	if err == nil {
		s.failing.Store(nil)
	} else {
		now := time.Now()
		s.failing.CompareAndSwap(nil, &now)
	}
	return err
}

// loadFirst is load for a new call.
func (s *store) loadFirst(ctx context.Context, key string) (value []byte, _ error) {
	size := s.size.Load()
	leave, err := s.admit(ctx, weigh(size))
	if err != nil {
		return nil, err
	}
	defer leave()
	err = request(ctx, s.timeout(size), s.loadInto(&value, key))
	return value, err
}

// load returns nil if the store is sure that it has no value.
func (s *store) load(ctx context.Context, key string) (value []byte, err error) {
	err = s.paced(ctx, s.size.Load(), s.loadInto(&value, key))
	return value, err
}

func (s *store) loadInto(value *[]byte, key string) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		if *value, err = s.values.LoadResponse(ctx, key); err == nil {
			s.noteSize(len(*value))
		}
		return err
	}
}

func (s *store) save(ctx context.Context, key string, value []byte, keep time.Duration) error {
	s.noteSize(len(value))
	return s.paced(ctx, int64(len(value)), func(ctx context.Context) error { return s.values.SaveResponse(ctx, key, value, keep) })
}

func (s *store) forget(ctx context.Context, key string) error {
	return s.paced(ctx, 0, func(ctx context.Context) error { return s.forgetter.ForgetResponse(ctx, key) })
}

// swap is [driver.Swapper.SwapResponse]. On any other store it takes three steps, and
// relies on the caller's lock.
func (s *store) swap(ctx context.Context, key string, old, value []byte, keep time.Duration) (other []byte, err error) {
	if s.swapper != nil {
		err = s.paced(ctx, 0, func(ctx context.Context) (err error) {
			other, err = s.swapper.SwapResponse(ctx, key, old, value, keep)
			return err
		})
		return other, err
	}
	other, err = s.load(ctx, key)
	if err != nil || other != nil && !bytes.Equal(other, old) && !bytes.Equal(other, value) {
		return other, err
	}
	if other != nil {
		err = s.forget(ctx, key)
	}
	if err == nil && value != nil {
		err = s.save(ctx, key, value, keep)
	}
	return nil, err
}

// retry repeats the requests that end a run, but not for a Locker that has closed.
func (s *store) retry(requests func() error) error { return holds.Saving.Do(s.core.Open, requests) }

// probeAfterFailure keeps work from running while the store takes no value. A mark shows
// the same, where there is one.
func (s *store) probeAfterFailure(ctx context.Context) error {
	if !s.saveFailed.Load() {
		return nil
	}
	err := Probe(ctx, s.values)
	s.saveFailed.Store(err != nil)
	return err
}

// Probe checks that the store takes a value.
func Probe(ctx context.Context, store driver.Responses) error {
	return request(ctx, requestTimeout, func(ctx context.Context) error {
		return store.SaveResponse(ctx, "probe", []byte{1}, time.Millisecond)
	})
}

// request makes one request that the store does not turn away, and classes its error as package baton does.
func request(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	err := storekit.Retry{NotNow: notNowTimeout}.Do(ctx, func() error {
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return call(limited)
	})
	if err == nil || storekit.IsFinal(err) {
		return err
	}
	return errors.Join(context.Cause(ctx), storekit.Unavailable(err))
}
