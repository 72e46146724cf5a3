package singlekey

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit"
)

const (
	// longestPause is how long a waiter relies on a message, which can be lost.
	longestPause = time.Second
	// A subscription is pinged and tidied once in tidyEvery, and replaced after silenceLimit.
	tidyEvery, silenceLimit = 2 * time.Second, 5 * time.Second
)

// A listener wakes the waiters of the Redisson layout. It has one connection to each
// primary on which a claim has lately been turned away.
type listener struct {
	conn    *redisconn.Conn
	workers *storekit.Workers

	mu    sync.Mutex // also for the feeds and their topics
	feeds map[*redis.Client]*feed
}

// A feed is the subscriptions on one primary.
type feed struct {
	topics map[string]*topic // by channel
	added  chan struct{}
}

// A topic is the waiters for one name.
type topic struct {
	asked   bool      // for the subscription
	live    bool      // the server has confirmed it
	heard   time.Time // of that, or of a release
	used    time.Time
	waiters []waiter
}

type waiter struct {
	notify func(driver.Notice)
	until  time.Time // when it asks again by itself
}

func newListener(conn *redisconn.Conn) *listener {
	return &listener{conn: conn, workers: storekit.NewWorkers(), feeds: map[*redis.Client]*feed{}}
}

// await arranges a hint at the next release on a channel, for a claim that was
// sent at that time and turned away. It returns how long to wait for the hint.
func (l *listener) await(ctx context.Context, channel string, sent time.Time, ttl time.Duration, notify func(driver.Notice)) time.Duration {
	node, err := l.conn.PrimaryFor(ctx, channel)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || l.workers.Life().Err() != nil {
		return Pause()
	}
	t, pause := l.topicLocked(node, channel), longestPause
	t.used = time.Now()
	switch {
	case t.heard.After(sent): // a message has overtaken the reply, or may have been missed
		return time.Millisecond
	case !t.live: // as for a user with no channel rights
		pause = Pause()
	}
	if ttl >= 0 {
		pause = min(pause, ttl+time.Millisecond)
	}
	t.waiters = append(t.waiters, waiter{notify, t.used.Add(pause)})
	return pause
}

func (l *listener) topicLocked(node *redis.Client, channel string) *topic {
	f := l.feeds[node]
	if f == nil {
		f = &feed{topics: map[string]*topic{}, added: make(chan struct{}, 1)}
		l.feeds[node] = f
		l.workers.Go(func(life context.Context) { l.run(life, node, f) })
	}
	if f.topics[channel] == nil {
		f.topics[channel] = new(topic)
		storekit.Signal(f.added)
	}
	return f.topics[channel]
}

// run serves a feed until it is idle or fails. The next waiter starts another.
func (l *listener) run(life context.Context, node *redis.Client, f *feed) {
	ctx, cancel := context.WithCancel(life)
	sub := node.Subscribe(ctx)
	context.AfterFunc(ctx, func() { _ = sub.Close() })
	l.workers.Go(func(context.Context) {
		defer cancel()
		l.maintain(ctx, sub, f)
	})
	l.receive(ctx, sub, f)
	cancel()

	var waiters []waiter
	l.mu.Lock()
	for _, t := range f.topics {
		waiters, t.waiters, t.live = append(waiters, t.waiters...), nil, false
	}
	l.mu.Unlock()
	hint(waiters)
	storekit.Pause(life, longestPause) // waiters poll meanwhile, without a new connection each time
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.feeds, node)
}

// receive returns when the connection has failed or was closed.
func (l *listener) receive(ctx context.Context, sub *redis.PubSub, f *feed) {
	for {
		event, err := sub.ReceiveTimeout(ctx, silenceLimit)
		// One channel may be forbidden, and Redis 6 has no shard channels.
		if err != nil && !redis.IsPermissionError(err) && !redis.HasErrorPrefix(err, "unknown command") {
			return
		}
		switch event := event.(type) {
		case *redis.Subscription:
			if event.Kind == "subscribe" {
				hint(l.hear(f, event.Channel))
			}
		case *redis.Message:
			hint(l.hear(f, event.Channel))
		}
	}
}

func (l *listener) hear(f *feed, channel string) (waiters []waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := f.topics[channel]; t != nil {
		waiters, t.waiters, t.live, t.heard = t.waiters, nil, true, time.Now()
	}
	return waiters
}

func hint(waiters []waiter) {
	for _, w := range waiters {
		w.notify(driver.Notice{})
	}
}

// maintain keeps the subscriptions in step with the topics, and returns when none is left.
func (l *listener) maintain(ctx context.Context, sub *redis.PubSub, f *feed) {
	tidy := time.NewTicker(tidyEvery)
	defer tidy.Stop()
	// In a Cluster, Redisson publishes to the shard if the server can. One command
	// must not name the channels of several slots.
	subscribe, unsubscribe := []func(context.Context, ...string) error{sub.Subscribe}, []func(context.Context, ...string) error{sub.Unsubscribe}
	if l.conn.IsCluster() { // first, so that the other's confirmation covers both
		subscribe, unsubscribe = slices.Insert(subscribe, 0, sub.SSubscribe), append(unsubscribe, sub.SUnsubscribe)
	}
	for more := true; more; {
		var channels []string
		var err error
		commands := subscribe
		select {
		case <-ctx.Done():
			return
		case <-f.added:
			channels = l.takeNew(f)
		case <-tidy.C:
			channels, more = l.dropIdle(f)
			commands, err = unsubscribe, sub.Ping(ctx)
		}
		for _, channel := range channels {
			for _, command := range commands {
				if err == nil {
					err = command(ctx, channel)
				}
			}
		}
		more = more && err == nil
	}
}

func (l *listener) takeNew(f *feed) (channels []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for channel, t := range f.topics {
		if !t.asked {
			channels, t.asked = append(channels, channel), true
		}
	}
	return channels
}

func (l *listener) dropIdle(f *feed) (channels []string, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for channel, t := range f.topics {
		t.waiters = slices.DeleteFunc(t.waiters, func(w waiter) bool { return w.until.Before(now) })
		if now.Sub(t.used) > tidyEvery {
			channels = append(channels, channel)
			delete(f.topics, channel)
		}
	}
	return channels, len(f.topics) > 0
}
