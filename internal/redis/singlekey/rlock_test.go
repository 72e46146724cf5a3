package singlekey_test

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/testing/locktest"
)

// An rlock stands in for one thread that uses Redisson's RFencedLock. It is written
// from a description of the protocol, and shares no code with the layout.
type rlock struct {
	t       *testing.T
	client  redis.UniversalClient
	name    string
	sharded bool // it uses SPUBLISH and SSUBSCRIBE, as in a Cluster of Redis 7
}

const (
	rlockField = "8743c9c0-0795-4907-87fd-6c719a6b4586:1"
	// rlockTTL is so long that only a message can end a wait.
	rlockTTL = 3600_000

	rlockTake = `local lock, counter, me = KEYS[1], KEYS[2], ARGV[1]
if redis.call('EXISTS', lock) == 1 and redis.call('HEXISTS', lock, me) == 0 then return 0 end
redis.call('HINCRBY', lock, me, 1)
redis.call('PEXPIRE', lock, ARGV[2])
return redis.call('INCR', counter)`

	rlockFree = `local lock, me = KEYS[1], ARGV[1]
if redis.call('HEXISTS', lock, me) == 0 then return 0 end
if redis.call('HINCRBY', lock, me, -1) == 0 then
  redis.call('DEL', lock)
  redis.call(ARGV[2], ARGV[3], 0)
end
return 1`
)

func (r rlock) tagged() string {
	if strings.Contains(r.name, "{") {
		return r.name
	}
	return "{" + r.name + "}"
}

func (r rlock) channel() string { return "redisson_lock__channel:" + r.tagged() }

// try returns the token, or 0 if the lock is taken.
func (r rlock) try() int64 {
	r.t.Helper()
	token, err := r.client.Eval(r.t.Context(), rlockTake, []string{r.name, "redisson_lock_token:" + r.tagged()}, rlockField, rlockTTL).Int64()
	locktest.Must(r.t, err)
	return token
}

// unlock reports whether the thread held the lock.
func (r rlock) unlock() bool {
	r.t.Helper()
	publish := "PUBLISH"
	if r.sharded {
		publish = "SPUBLISH"
	}
	held, err := r.client.Eval(r.t.Context(), rlockFree, []string{r.name}, rlockField, publish, r.channel()).Bool()
	locktest.Must(r.t, err)
	return held
}

// listen subscribes, and returns a function that waits for the next release.
func (r rlock) listen() (released func()) {
	r.t.Helper()
	subscribe := r.client.Subscribe
	if r.sharded {
		subscribe = r.client.SSubscribe
	}
	sub := subscribe(r.t.Context(), r.channel())
	context.AfterFunc(r.t.Context(), func() { _ = sub.Close() })
	_, err := sub.Receive(locktest.Context(r.t))
	locktest.Must(r.t, err)
	return func() {
		r.t.Helper()
		if message, err := sub.ReceiveMessage(locktest.Context(r.t)); err != nil || message.Payload != "0" {
			r.t.Fatalf("Redisson's waiter got %v, %v", message, err)
		}
	}
}
