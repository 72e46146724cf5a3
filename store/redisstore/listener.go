package redisstore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/wake"
)

// pollEvery is how often waiters ask while there is no subscription.
const pollEvery = 100 * time.Millisecond

// A listener passes the messages on one client's channel to its waiters. It
// subscribes when the first claim has to wait.
type listener struct {
	conn    *redisconn.Conn
	channel string
	board   wake.Board
	trusted atomic.Bool // the server cannot roll back, so a message may grant
	workers *storekit.Workers
	once    sync.Once
}

func (l *listener) start() { l.once.Do(func() { l.workers.Go(l.run) }) }

func (l *listener) run(ctx context.Context) {
	for {
		retry := time.Now()
		if err := redisconn.Classify(l.listen(ctx)); errors.Is(err, driver.ErrRefused) && !errors.Is(err, redisconn.ErrLogin) {
			retry = retry.Add(redisconn.RefusalLasts)
		}
		for again := true; again; again = time.Now().Before(retry) {
			if !storekit.Pause(ctx, pollEvery) {
				return
			}
			l.board.HintAll()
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

	setup, cancel := context.WithTimeout(ctx, redisconn.SetupLimit)
	defer cancel()
	if err := sub.Subscribe(setup, l.channel); err != nil {
		return err
	}
	missed := func(string) { l.board.HintAll() } // what was published before now is lost
	return redisconn.Listen(ctx, sub, missed, l.deliver)
}

// deliver reads pairs of a claim's ID and its token, which is 0 for a hint.
func (l *listener) deliver(message *redis.Message) {
	for r := (reader{rest: message.Payload}); len(r.rest) >= idSize+8; {
		id, token := r.take(idSize), r.number()
		var notice driver.Notice
		if token != 0 && l.trusted.Load() {
			notice = driver.Notice{State: driver.Holding, Token: token}
		}
		l.board.Notify(id, notice)
	}
}
