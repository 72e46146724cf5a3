package redisstore

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/wake"
)

const (
	// pollEvery is how often waiters ask while there is no subscription.
	pollEvery = 100 * time.Millisecond
	// refusalLasts is how long a refused subscription is not asked for again.
	refusalLasts = 30 * time.Second
	// A subscription is pinged after silenceLimit, and replaced if that gets
	// no answer within replyLimit: a server that is cut off closes nothing.
	silenceLimit = 5 * time.Second
	replyLimit   = 2 * time.Second
	// setupLimit leaves a Sentinel client the time to replace a Sentinel that hangs.
	setupLimit = 10 * time.Second
)

// A listener passes the messages on one client's channel to its waiters. It
// subscribes when the first claim has to wait.
type listener struct {
	conn    *redisconn.Conn
	channel string
	board   wake.Board
	trusted atomic.Bool // the server cannot roll back, so a message may grant

	once    sync.Once
	stop    context.CancelFunc
	running sync.WaitGroup
}

func newListener(conn *redisconn.Conn, channel string) *listener {
	return &listener{conn: conn, channel: channel, stop: func() {}}
}

func (l *listener) start() {
	l.once.Do(func() {
		ctx, stop := context.WithCancel(context.Background())
		l.stop = stop
		l.running.Go(func() { l.run(ctx) })
	})
}

func (l *listener) close() {
	l.once.Do(func() {})
	l.stop()
	l.running.Wait()
}

func (l *listener) run(ctx context.Context) {
	for {
		retry := time.Now()
		if errors.Is(redisconn.Classify(l.listen(ctx)), driver.ErrRefused) {
			retry = retry.Add(refusalLasts)
		}
		for again := true; again; again = time.Now().Before(retry) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pollEvery):
				l.board.HintAll()
			}
		}
		l.conn.Refresh(ctx)
	}
}

// listen returns when the subscription has failed or ctx has ended.
func (l *listener) listen(ctx context.Context) error {
	sub := l.conn.Client.Subscribe(ctx)
	defer l.trusted.Store(false) // the server may come back with an older state
	defer func() { _ = sub.Close() }()
	defer context.AfterFunc(ctx, func() { _ = sub.Close() })()

	setup, cancel := context.WithTimeout(ctx, setupLimit)
	defer cancel()
	if err := sub.Subscribe(setup, l.channel); err != nil {
		return err
	}
	for limit := replyLimit; ; {
		event, err := sub.ReceiveTimeout(ctx, limit)
		if errors.Is(err, os.ErrDeadlineExceeded) && limit == silenceLimit {
			limit, err = replyLimit, sub.Ping(ctx)
		} else {
			limit = silenceLimit
		}
		if err != nil {
			return err
		}
		switch event := event.(type) {
		case *redis.Subscription:
			l.board.HintAll() // what was published before now is lost
		case *redis.Message:
			l.deliver(event.Payload)
		}
	}
}

// deliver reads pairs of a claim's ID and its token, which is 0 for a hint.
func (l *listener) deliver(message string) {
	for r := (reader{rest: message}); len(r.rest) >= idSize+8; {
		id, token := r.take(idSize), r.number()
		var notice driver.Notice
		if token != 0 && l.trusted.Load() {
			notice = driver.Notice{State: driver.Holding, Token: token}
		}
		l.board.Notify(id, notice)
	}
}
