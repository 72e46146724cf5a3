package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/internal/testing/locktest"
)

func (a answer) time(key string) time.Time {
	ms, _ := strconv.ParseInt(a.get(key), 10, 64)
	return time.UnixMilli(ms)
}

func TestEachRenewalComesBeforeTheLastOneRunsOut(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		for request, answer := range map[string]string{"lock 1 name=x": "granted", "lock 1 name=y name=z": "granted", "once 1 key=k": "run"} {
			c := f.connect()
			until := c.send("%s", request).expect(answer).time("until")
			for range 5 {
				next := c.expect("renewed 1").time("until")
				if !time.Now().Before(until) || !next.After(until) || time.Until(next) >= testTTL {
					t.Fatalf("%s: at %v, %v was renewed until %v", request, time.Now(), until, next)
				}
				until = next
			}
		}
	})
}

func TestGraceIsLeftAfterTheHoldEnds(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		until := f.connect().send("lock 1 name=x grace=20000").expect("granted 1").time("until")
		claims, err := f.server.locker.List(t.Context(), "x")
		locktest.Must(t, err)
		if left := claims[0].Expires.Sub(until); left < 20*time.Second {
			t.Errorf("the work has %v to stop", left)
		}
	})
}

func TestALossIsToldAndEndsInAnError(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		c := f.connect()
		for _, names := range []string{"name=x", "name=x name=y"} {
			c.send("lock 1 %s", names).expect("granted 1")
			locktest.Must(t, f.server.locker.Break(t.Context(), "x"))
			c.expect("lost 1 stop-by=")
			c.send("unlock 1").expect("error 1 code=lost")
			f.expectClaims("")
		}
	})
}

func TestTokensAreInTheOrderOfTheNames(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		got := f.connect().send("lock 1 name=b name=a name=b").expect("granted 1").get("token")
		claims, err := f.server.locker.List(t.Context(), "")
		locktest.Must(t, err)
		a, b := strconv.FormatInt(claims[0].Token, 10), strconv.FormatInt(claims[1].Token, 10)
		if want := strings.Join([]string{b, a, b}, ","); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestACancelThatCrossesTheAnswerLeavesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		c := f.connect()
		for _, names := range []string{"name=x", "name=x name=y name=x"} {
			c.send("lock 1 %s min-hold=3600000", names).expect("granted 1")
			c.send("cancel 1").expect("ok 1")
			f.expectClaims("")
		}
		c.send("once 2 key=k").expect("run 2")
		c.send("cancel 2").expect("error 2 code=cancelled")
		f.expectClaims("")
		c.send("once 3 key=k").expect("run 3")
	})
}

func TestReplaysDoNotPileUpForAClientThatStopsReading(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		const replays = 100
		c, value := f.connect(), strings.Repeat("v", maxUnsent/4)
		c.send("once 1 key=k").expect("run 1")
		c.send("done 1 value=%s", value).expect("ok 1")
		var lines []string
		for id := range replays {
			lines = append(lines, fmt.Sprintf("once %d key=k", id+2))
		}
		heap := func() int {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc)
		}
		before := heap()
		c.send("%s", strings.Join(lines, "\n"))
		if synctest.Wait(); heap()-before > replays*len(value)/4 {
			t.Errorf("the server keeps %d bytes more", heap()-before)
		}
		for range replays {
			if c.expect("result ").get("value") != value {
				t.Fatal("a replay has another value")
			}
		}
	})
}

func TestTheEndOfAConnectionEndsItsRequests(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		c, other := f.connect(), f.connect()
		other.send("lock 1 name=w").expect("granted 1")
		c.send("lock 1 name=x").expect("granted 1")
		c.send("lock 2 name=y name=z").expect("granted 2")
		c.send("once 3 key=k").expect("run 3")
		c.send("lock 4 name=w")
		synctest.Wait()
		_ = c.Close()
		f.expectClaims("w:holding")
		other.send("once 2 key=k").expect("error 2 code=interrupted")
	})
}

func TestDrainingKeepsHoldsAndThenEndsWaits(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		ctx, stop := context.WithCancel(t.Context())
		idle, holder, waiter := f.connectUntil(ctx), f.connectUntil(ctx), f.connectUntil(ctx)
		holder.send("lock 1 name=x").expect("granted 1")
		waiter.send("lock 1 name=x")
		synctest.Wait()
		stop()
		idle.expectEnd()
		holder.send("lock 2 name=y").expect("granted 2")
		waiter.expect("closing 0")
		waiter.expect("error 1 code=unavailable")
		waiter.expectEnd()
		time.Sleep(time.Minute)
		holder.expect("closing 0")
		holder.send("lock 3 name=z").expect("error 3 code=unavailable")
		holder.send("unlock 2").expect("ok 2")
		holder.send("unlock 1").expect("ok 1")
		holder.expectEnd()
	})
}

func (c *client) expectEnd() {
	c.t.Helper()
	if text, err := c.in.ReadString('\n'); !errors.Is(err, io.EOF) {
		c.t.Fatalf("got %q and %v, want the end", text, err)
	}
}
