package redlock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/storekit"
)

const (
	// defaultLimit bounds a request whose caller set no deadline.
	defaultLimit = 5 * time.Second
	// maxBacklog is how many requests may wait for a server that has stopped
	// answering. The others let callers go on at full speed, so without a
	// limit the backlog would grow just as fast.
	maxBacklog = 256
	maxRepeats = 64 // likewise, for those that have failed
)

var errBacklog = errors.New("it has stopped answering")

// A server is one of the independent Redis servers.
type server struct {
	index int
	addr  string
	guard *failover.Guard
	locks *singlekey.Driver
	alive context.Context // ends when the Store is closed

	// workers run the requests. These use alive, so they can finish while Close waits.
	workers *storekit.Workers

	silent           atomic.Bool // it did not answer within stragglerWait, and has not answered since
	backlog, repeats atomic.Int64
	// unheard is when the first request since the latest answer began.
	unheard atomic.Pointer[time.Time]
}

// limitOf returns the time that ctx allows. Requests take over only that, since
// ctx is cancelled as soon as a majority has answered.
func limitOf(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return defaultLimit
}

// swamped reports whether to spare the server a request that others can answer.
func (srv *server) swamped() bool {
	since := srv.unheard.Load()
	return srv.backlog.Load() >= maxBacklog && since != nil && time.Since(*since) > stragglerWait
}

// try is call, unless the server is swamped.
func (srv *server) try(limit time.Duration, request func(context.Context) ballot) ballot {
	if srv.swamped() {
		return ballot{err: errBacklog}
	}
	return srv.call(limit, request)
}

// repeat tries a request again in the background for so long, and once more at Close.
func (srv *server) repeat(limit time.Duration, request func(context.Context) ballot) {
	srv.workers.Go(func(life context.Context) {
		defer srv.repeats.Add(-1)
		ctx, cancel := context.WithTimeout(life, limit)
		defer cancel()
		for n, more := 0, srv.repeats.Add(1) <= maxRepeats; more; n++ {
			more = storekit.Pause(ctx, storekit.Backoff(n, 10*time.Millisecond, time.Second))
			more = srv.try(limit, request).unsure() && more
		}
	})
}

// call makes one request.
func (srv *server) call(limit time.Duration, request func(context.Context) ballot) ballot {
	ctx, cancel := context.WithTimeout(srv.alive, limit)
	defer cancel()
	now := time.Now()
	srv.unheard.CompareAndSwap(nil, &now)
	srv.backlog.Add(1)
	defer srv.backlog.Add(-1)
	b := request(ctx)
	if b.err == nil {
		srv.unheard.Store(nil)
		srv.silent.Store(false)
	}
	return b
}
