package failover

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/batch"
)

var (
	errNoPubSub = errors.New("the server or the user's rights allow no subscription")
	errSilent   = errors.New("the server has not confirmed it")
)

// A subscription is the connection on which one primary can reach this client with
// a roll call. It has a channel for each lasting key that the client has used there,
// and stays when the client falls idle, so that a lock costs no request for it.
// Once it has ended, the next write makes another.
type subscription struct {
	guard   *Guard
	primary *primary
	pubsub  *redis.PubSub
	family  string // begins each channel; a key or the inbox follows
	inbox   string // where the answers to this client's questions come
	began   time.Time
	life    context.Context
	end     context.CancelCauseFunc

	questions atomic.Int64 // how many it has heard
	answers   batch.Batcher[redis.Cmder, struct{}]

	mu        sync.Mutex
	run       string                   // the server's run ID, once that is known
	confirmed map[string]chan struct{} // by key; closed when the server has confirmed the channel
	rollCalls map[string]*rollCall     // by key; those that this client is making
}

// subscriptionTo returns the subscription to a primary, which may be new or refused.
func (g *Guard) subscriptionTo(node *redis.Client) *subscription {
	p := g.primaryOf(node)
	for {
		old := p.subscription.Load()
		if old != nil && old.current() {
			return old
		}
		s := &subscription{
			guard: g, primary: p, pubsub: node.Subscribe(g.life), inbox: rand.Text(), began: time.Now(),
			// Channels are shared between databases. They begin as those of wake-ups do, for users' ACL rules.
			family:    fmt.Sprintf("%sbaton:wake:1:%d:", g.conn.Prefix, node.Options().DB),
			confirmed: map[string]chan struct{}{}, rollCalls: map[string]*rollCall{},
		}
		s.answers.Size, s.answers.Lanes = 1024, 1
		s.answers.Send = func(ctx context.Context, calls []*batch.Call[redis.Cmder, struct{}]) error {
			return sendAnswers(ctx, node, calls)
		}
		s.life, s.end = context.WithCancelCause(g.life)
		context.AfterFunc(s.life, func() { _ = s.pubsub.Close() })
		if p.subscription.CompareAndSwap(old, s) {
			go func() { s.fail(s.listen()) }()
			return s
		}
		s.end(nil)
	}
}

// current reports whether there is no use in making another subscription.
func (s *subscription) current() bool {
	if s.life.Err() != nil {
		return s.guard.life.Err() != nil || s.refused() && time.Since(s.began) < redisconn.RefusalLasts
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.primary.view.Load(); v != nil && s.run == "" {
		s.run = v.run
	} else if v != nil && v.run != s.run { // the connection may still lead to the former primary
		s.end(errChanged)
		return false
	}
	return true
}

func (s *subscription) refused() bool { return errors.Is(context.Cause(s.life), errNoPubSub) }

func (s *subscription) fail(err error) {
	if refused(err) || redis.HasErrorPrefix(err, "ERR") && !redis.IsMaxClientsError(err) {
		err = errNoPubSub
	}
	s.end(err)
}

// listen returns when the connection has failed or was closed.
func (s *subscription) listen() error {
	setup := time.AfterFunc(redisconn.SetupLimit, func() { s.end(errSilent) }) // a borrowed client may have no timeouts
	defer setup.Stop()
	return redisconn.Listen(s.life, s.pubsub, func(channel string) {
		setup.Stop()
		s.confirm(strings.TrimPrefix(channel, s.family))
	}, func(m *redis.Message) {
		if key := strings.TrimPrefix(m.Channel, s.family); key == s.inbox {
			s.count(m.Payload)
		} else {
			s.answer(key, m.Payload)
		}
	})
}

func (s *subscription) confirm(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if waiting := s.confirmed[key]; waiting != nil {
		close(waiting)
		s.confirmed[key] = nil
	}
}

// add asks for the keys' channels, and returns a signal for each that is not confirmed yet.
func (s *subscription) add(keys ...string) (pending []chan struct{}) {
	var channels []string
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		waiting, asked := s.confirmed[key]
		if !asked {
			waiting, channels = make(chan struct{}), append(channels, s.family+key)
			s.confirmed[key] = waiting
		}
		if waiting != nil {
			pending = append(pending, waiting)
		}
	}
	if channels != nil {
		go func() {
			if err := s.pubsub.Subscribe(s.life, channels...); err != nil {
				s.fail(err)
			}
		}()
	}
	return pending
}

// await returns nil once the channels are confirmed, or if the user can have none.
func (s *subscription) await(ctx context.Context, pending []chan struct{}) error {
	for _, waiting := range pending {
		select {
		case <-waiting:
		case <-s.life.Done():
		case <-ctx.Done():
			return errSilent
		}
	}
	if s.refused() {
		return nil
	}
	return redisconn.Classify(context.Cause(s.life))
}

// subscribe makes the client reachable about a write's keys. It waits for that only
// if the write can begin a hold, and then leaves most of the time to the write.
func (g *Guard) subscribe(ctx context.Context, w *Write) (*subscription, error) {
	if w.Need == Nothing || !g.TakesRollCalls() {
		return nil, nil
	}
	node, err := g.conn.PrimaryFor(ctx, w.Keys[0])
	if err != nil {
		return nil, err
	}
	s := g.subscriptionTo(node)
	at := s.primary.place.Load()
	if at == nil {
		at = g.placeOf(ctx, node, 0, allTags)
		s.primary.place.CompareAndSwap(nil, at)
	}
	var room [40]string
	keys := append(room[:0], s.inbox)
	if at != nil && at.key != "" {
		keys = append(keys, at.key)
	}
	pending := s.add(append(keys, w.Keys[:w.Lasting]...)...)
	if !w.Begins {
		return s, nil
	}
	if deadline, ok := ctx.Deadline(); pending != nil {
		limit := redisconn.ReplyLimit
		if ok {
			limit = min(limit, time.Until(deadline)/2)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	return s, s.await(ctx, pending)
}

// Close ends the subscriptions. It does not wait for one whose server hangs.
func (g *Guard) Close() { g.close() }
