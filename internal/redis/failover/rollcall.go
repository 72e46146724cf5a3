package failover

import (
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/batch"
)

// A key that normally lasts may be absent because it was never needed, or because a flush
// or an eviction took it, with or without claims. Subscriptions survive those, so before a
// client makes such a key, it asks all who have used it whether they have a claim there.
// Until then the key stays absent, and whoever else comes asks too.

// A client that has answered none of these rounds counts as one with a claim. The
// question is repeated because a client that has disconnected never answers.
const rounds, roundLimit = 20, 100 * time.Millisecond

var (
	//go:embed rollcall.lua
	rollCallLua    string
	rollCallScript = redisconn.NewScript(rollCallLua)
)

// A rollCall is the question about one key. Its messages are:
//
//	question  <inbox> <id> <round>
//	answer    <has a claim> <id> <round>
type rollCall struct {
	id   string
	news chan struct{}
	done chan struct{} // closed once err is set
	err  error

	// The subscription's mutex guards these.
	awaited [rounds + 1]int // by round, the answers still to come
	claimed bool
}

// TakesRollCalls is false for a client that has turned the wait off.
func (g *Guard) TakesRollCalls() bool { return g.conn.FailoverGrace > 0 }

// AllowCreation must succeed before a script makes a [Write.Lasting] key that it found
// absent. If claims went with that key, it starts the wait.
func (g *Guard) AllowCreation(ctx context.Context, key string) error {
	node, err := g.conn.PrimaryFor(ctx, key)
	if err == nil {
		err = g.callRoll(ctx, node, key)
	}
	check := &confirmation{guard: g, need: Inspection}
	if err == nil {
		_, err = g.conn.DoChecked(ctx, check, key, "ping")
	}
	if err != nil {
		return g.conn.Classify(err)
	}
	// Other clients may still rely on an inspection from before the wait, and the
	// absent key is all that tells them.
	if v := check.view.Load(); v != nil && time.Until(v.opens) > 0 && !storekit.Pause(ctx, stalledAfter) {
		return ctx.Err()
	}
	return nil
}

// explainAbsence precedes the making of the record. A client with a claim of its own
// needs nobody else's word, and must not keep its holders from hearing of the loss.
func (f *confirmation) explainAbsence(ctx context.Context, key string) error {
	if last := f.view.Load(); last != nil && last.key == key && f.hasClaims() {
		return nil
	}
	return f.guard.callRoll(ctx, f.node, key)
}

// hasClaims reports whether the client has a live claim on this primary. One on another
// shard says nothing about what this one has lost.
func (f *confirmation) hasClaims() bool {
	return f.guard.claims.has(func(c liveClaim) bool { return c.on == f.primary })
}

// callRoll notes a sign of loss in the primary if a client has, or may have, a claim that
// went with the key. Callers share one roll call, which may outlast their deadlines.
func (g *Guard) callRoll(ctx context.Context, node *redis.Client, key string) error {
	if !g.TakesRollCalls() || g.primaryOf(node).forgot.Load() != nil {
		return nil
	}
	s := g.subscriptionTo(node)
	if err := s.await(ctx, s.add(s.inbox)); err != nil {
		return noSubscription(err)
	} else if s.refused() {
		return nil
	}
	s.mu.Lock()
	c := s.rollCalls[key]
	if c == nil {
		c = &rollCall{id: rand.Text(), news: make(chan struct{}, 1), done: make(chan struct{})}
		s.rollCalls[key] = c
		go s.conduct(key, c)
	}
	s.mu.Unlock()
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return fmt.Errorf("asking the other clients whether a flush took their locks: %w", ctx.Err())
	}
}

func noSubscription(err error) error {
	return fmt.Errorf("no subscription, by which a flush would be noticed: %w", err)
}

func (s *subscription) conduct(key string, c *rollCall) {
	lost, err := s.askRounds(key, c)
	if lost {
		s.primary.forgot.Store(new(time.Now()))
	}
	if !refused(err) { // a user who may not publish goes without
		c.err = err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.rollCalls, key)
	close(c.done)
}

// askRounds always ends a loss with one more look at the key: a client that has made it
// meanwhile has had its own roll call, and its new claim is no lost one.
func (s *subscription) askRounds(key string, c *rollCall) (lost bool, _ error) {
	for round, claimed := 0, false; ; round++ {
		ctx, cancel := context.WithTimeout(s.life, redisconn.ReplyLimit)
		reply, err := s.guard.conn.Run(ctx, rollCallScript, []string{key}, s.family+key, fmt.Sprint(s.inbox, " ", c.id, " ", round))
		if cancel(); err != nil {
			return false, err
		}
		asked, err := reply.Int()
		switch {
		case err != nil || asked < 0:
			return false, err
		case claimed || round == rounds:
			return true, nil
		}
		var answered bool
		if claimed, answered = s.collect(c, round, asked); answered && !claimed {
			return false, nil
		}
	}
}

// collect waits until a client has a claim, all have answered some round, or this one is over.
func (s *subscription) collect(c *rollCall, round, asked int) (claimed, answered bool) {
	for over := time.After(roundLimit); ; asked = 0 {
		s.mu.Lock()
		c.awaited[round] += asked
		claimed, answered = c.claimed, slices.Min(c.awaited[:round+1]) <= 0
		s.mu.Unlock()
		if claimed || answered {
			return claimed, answered
		}
		select {
		case <-c.news:
		case <-over:
			return false, false
		}
	}
}

// count takes in an answer.
func (s *subscription) count(answer string) {
	var claimed bool
	var id string
	var round uint
	if _, err := fmt.Sscan(answer, &claimed, &id, &round); err != nil || round > rounds {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.rollCalls {
		if c.id == id {
			c.awaited[round]--
			c.claimed = c.claimed || claimed
			storekit.Signal(c.news)
		}
	}
}

// answer says whether this client has a claim that the loss of a key would concern.
func (s *subscription) answer(key, question string) {
	// First, so that a claim whose reply is still on its way is either seen here or asked for again.
	s.questions.Add(1)
	v := s.primary.view.Load()
	claimed := s.guard.claims.has(func(c liveClaim) bool {
		return c.key == key || c.key != "" && c.on == s.primary && v != nil && v.key == key
	})
	// The holder of a lost claim may still be stopping, and the record had the wait for that.
	if until := s.primary.stopping.Load(); until != nil && time.Until(*until) > 0 && v != nil && v.key == key {
		claimed = true
	}
	inbox, echo, _ := strings.Cut(question, " ")
	s.answers.Start(s.life, redis.NewIntCmd(s.life, "publish", s.family+inbox, fmt.Sprint(claimed, " ", echo)), func(struct{}, error) {})
}

// sendAnswers sends those that are pending as one request. One at a time, a client on a slow
// link would fall ever further behind, and its silence would start one wait after another.
func sendAnswers(ctx context.Context, node *redis.Client, answers []*batch.Call[redis.Cmder, struct{}]) error {
	ctx, cancel := context.WithTimeout(ctx, redisconn.ReplyLimit)
	defer cancel()
	commands := make([]redis.Cmder, len(answers))
	for i, a := range answers {
		commands[i] = a.In
	}
	ask(ctx, node, commands) // if that fails, it is asked again
	return nil
}

func (l *liveClaims) has(wanted func(liveClaim) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, c := range l.byID {
		if c.until.After(now) && wanted(c) {
			return true
		}
	}
	return false
}

// Do runs a write on the primary that has its first key, and returns an error unless it has had
// the confirmations that it needs. From then on, roll calls about its keys reach this client.
func (g *Guard) Do(ctx context.Context, w Write) (Verdict, error) {
	s, unreachable := g.subscribe(ctx, &w)
	var before int64
	if s != nil {
		before = s.questions.Load()
	}
	verdict, err := g.do(ctx, w)
	switch {
	case err != nil || !w.Begins || verdict.Grace != nil:
	case unreachable != nil:
		verdict.Grace, verdict.Alone = notYet("redis: "+noSubscription(unreachable).Error()), false
	case s != nil:
		verdict.Stale = s.questions.Load() != before
	}
	return verdict, err
}
