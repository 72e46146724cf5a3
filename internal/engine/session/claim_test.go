package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// keep renews a hold for this long.
func (c *caller) keep(d time.Duration) {
	c.w.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); c.renew(driver.Holding) {
		time.Sleep(ttl / 8)
	}
}

func TestClaimsShareOneSessionAndItsRenewals(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		var holds []*caller
		for i := range 50 {
			holds = append(holds, w.claim(p, fmt.Sprint(i)).enqueue(driver.Holding))
		}
		time.Sleep(ttl / 3)
		for _, c := range holds {
			if lease := c.renew(driver.Holding).status.Lease; lease != ttl {
				t.Fatalf("the lease is %v", lease)
			}
		}
		time.Sleep(ttl / 10)
		if lease := holds[0].renew(driver.Holding).status.Lease; lease != ttl-ttl/10 {
			t.Errorf("on a shared renewal, the lease is %v", lease)
		}
		if renewals := w.count("Renew"); renewals != 2 || len(w.sessions) != 1 {
			t.Errorf("%d renewals of %d sessions", renewals, len(w.sessions))
		}
	})
}

func TestAClaimLapsesOnASessionThatLives(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		forgotten, kept := w.claim(p, "a").enqueue(driver.Holding), w.claim(p, "b").enqueue(driver.Holding)
		kept.keep(ttl * 7 / 8)
		if w.size() != 2 {
			t.Fatal("a claim went before its lease was over")
		}
		if kept.keep(ttl / 8); w.size() != 1 {
			t.Fatal("the claim that was not renewed is still there")
		}
		forgotten.release(driver.ErrGone)
	})
}

func TestAnUnansweredClaimIsNeverSentTwice(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		w.hook(nil, failing("Add", errLost))
		w.claim(p, "reply lost").failToEnqueue(errLost).enqueue(driver.Holding)
		w.hook(failing("Add", errLost), nil)
		w.claim(p, "request lost").failToEnqueue(errLost).enqueue(driver.Gone)
		if adds := w.count("Add"); adds != 2 {
			t.Errorf("two claims were sent %d times", adds)
		}
	})
}

func TestAClaimThatArrivesAfterItsReleaseIsRemoved(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		kept := w.claim(p, "kept").enqueue(driver.Holding)
		w.hook(failing("Add", errLost), nil)
		late := w.claim(p, "late").failToEnqueue(errLost)
		late.release(driver.ErrGone)
		w.hook(nil, nil)
		synctest.Wait()
		if _, _, err := w.sessions[0].Add(t.Context(), late.Claim, false); err != nil || w.size() != 2 {
			t.Fatalf("the late request added nothing: %v", err)
		}
		if kept.keep(ttl); w.size() != 1 {
			t.Error("the late claim stays")
		}
	})
}

func TestAStrictReleaseBlamesNobodyForItsOwnWork(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		broken := w.claim(p, "broken").enqueue(driver.Holding)
		w.breakClaim(broken.ID)
		broken.release(driver.ErrGone)

		c := w.claim(p, "job").enqueue(driver.Holding)
		w.hook(nil, failing("Remove", errLost))
		c.release(errLost)
		w.hook(nil, nil)
		c.renew(driver.Gone)
		if time.Sleep(time.Second); w.size() != 0 {
			t.Error("the claim stays")
		}

		c = w.claim(p, "job").enqueue(driver.Holding)
		w.hook(nil, failing("Remove", errLost))
		c.release(errLost)
		c.release(errLost) // and not ErrGone
	})
}

func TestRefusedRemovalsHoldUpNoOther(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		kept := w.claim(p, "kept").enqueue(driver.Holding)
		for i := range 200 {
			w.claim(p, fmt.Sprint(i)).enqueue(driver.Holding)
		}
		kept.keep(ttl / 2)
		overdue := w.claim(p, "overdue").enqueue(driver.Holding)
		w.hook(func(_ context.Context, method, id string) error {
			if method == "Remove" && id != overdue.ID {
				return driver.ErrRefused
			}
			return nil
		}, nil)
		kept.keep(ttl)
		if synctest.Wait(); w.state(overdue.Claim) != driver.Gone {
			t.Error("the claim outlived its lease")
		}
		before := w.count("Remove")
		if kept.keep(ttl); w.count("Remove")-before > 200*5 {
			t.Errorf("%d more tries within a lease", w.count("Remove")-before)
		}
	})
}

func TestASessionIsClosedWhenItHasNoMoreUse(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.claim(w.pool(), "idle").enqueue(driver.Holding).release(nil)
		stuck := w.claim(w.pool(), "stuck").enqueue(driver.Holding)
		w.hook(failing("Remove", errLost), nil)
		stuck.release(errLost)
		for _, want := range []bool{false, true} {
			time.Sleep(idleTime * 3 / 4)
			w.with(func() {
				if idle, stuck := w.sessions[0].closed, w.sessions[1].closed; idle != want || stuck != want {
					t.Errorf("closed: %v and %v, want %v", idle, stuck, want)
				}
			})
		}
	})
}

func TestASessionThatExpiredWhileIdleIsReplacedAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		w.claim(p, "job").enqueue(driver.Holding).release(nil)
		time.Sleep(ttl)
		w.expireAll()
		w.claim(p, "job").enqueue(driver.Holding)
	})
}

func TestTheWaitIsReportedAfterTheStoreForgotClaims(t *testing.T) {
	for sign, forget := range map[string]func(*world, *Pool[*standIn]){
		"ASessionEndsEarly": func(w *world, p *Pool[*standIn]) {
			a, b := w.claim(p, "a").enqueue(driver.Holding), w.claim(p, "b").enqueue(driver.Holding)
			w.expireAll()
			if a.release(driver.ErrGone); !b.lost.Load() {
				w.Error("the session's other hold was not told")
			}
		},
		"TheStoreShowsIt": func(_ *world, p *Pool[*standIn]) { p.NoteLoss() },
	} {
		t.Run(sign, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				p := w.pool()
				other := w.claim(p, "on another session")
				other.TTL *= 2
				other.enqueue(driver.Holding)
				forget(w, p)
				c := w.claim(p, "job").enqueue(driver.Holding)
				if !other.warned.Load() {
					w.Error("a hold that has made no request was not told of the wait")
				}
				for left := storekit.DefaultGrace; left > 0; left -= storekit.DefaultGrace / 2 {
					if g := c.status.Grace; g == nil || g.Left != left {
						w.Errorf("the wait is %v, want %v", g, left)
					}
					time.Sleep(storekit.DefaultGrace / 2)
					c.renew(driver.Holding)
				}
				if c.status.Grace != nil {
					w.Errorf("the wait goes on: %v", c.status.Grace)
				}
			})
		})
	}
}

func TestClaimsSpreadOverSessionsUpToALimit(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool(func(c *Config[*standIn]) {
			c.Size, c.MaxSize, c.MaxSessions = func(driver.Claim) int { return 10 }, 25, 3
		})
		callers := []*caller{w.claim(p, "job").enqueue(driver.Holding)}
		for range 5 {
			callers = append(callers, w.claim(p, "job").enqueue(driver.Waiting))
		}
		w.claim(p, "job").failToEnqueue(driver.ErrRefused)
		if len(w.sessions) != 3 {
			t.Errorf("%d sessions", len(w.sessions))
		}
		for ; len(callers) > 0; callers = callers[1:] {
			if followHints(callers); !callers[0].Held {
				t.Fatalf("%v was not served", callers[0])
			}
			callers[0].release(nil)
		}
		w.claim(p, "job").enqueue(driver.Holding)
	})
}

func TestAHoldersRenewalPassesAFloodOfJoins(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool()
		holder := w.claim(p, "held").enqueue(driver.Holding)
		w.hook(func(ctx context.Context, method, _ string) error {
			if method == "Add" {
				<-ctx.Done()
			}
			return ctx.Err()
		}, nil)
		var joins sync.WaitGroup
		for i := range 3 * maxRoutine {
			joins.Go(func() {
				limit := time.Second + time.Duration(i)*time.Millisecond
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				began := time.Now()
				if _, err := p.Enqueue(ctx, w.claim(p, "hot").Claim); err == nil || time.Since(began) != limit {
					t.Errorf("a call with %v gave %v after %v", limit, err, time.Since(began))
				}
			})
		}
		if sent := w.count("Add") - 1; sent != maxRoutine {
			t.Errorf("%d joins are in flight", sent)
		}
		began := time.Now()
		if holder.renew(driver.Holding); time.Since(began) > 0 {
			t.Error("the renewal waited")
		}
		joins.Wait()
	})
}

func marking(c *Config[*standIn]) { c.Marks = true }

func (c *caller) revokeBy(p *Pool[*standIn]) {
	c.w.Helper()
	if err := p.Release(c.w.Context(), driver.Release{Name: c.Name, ID: c.ID, After: ttl, Revoke: true}); err != nil {
		c.w.Fatal(err)
	}
}

func TestARevokedClaimKeepsItsSessionOpenUntilItsNodeHasGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool(marking)
		c := w.claim(p, "job").enqueue(driver.Holding)
		c.revokeBy(p)
		c.renew(driver.Gone)
		for _, want := range []bool{false, true} {
			time.Sleep(2 * idleTime)
			w.with(func() {
				if w.sessions[0].closed != want {
					t.Errorf("the session is closed: %v, want %v", !want, want)
				}
			})
			if !want {
				c.release(nil)
			}
		}
	})
}

// The holder has only had a notice, so the pool still knows the claim.
func TestARevokedClaimCanBeReleasedAfterANotice(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.pool(marking)
		c := w.claim(p, "job").enqueue(driver.Holding)
		c.revokeBy(w.pool(marking))
		if _, err := p.find(c.ID).renew(t.Context(), time.Now(), true); err != nil || !c.lost.Load() {
			t.Fatalf("the holder was not told: %v", err)
		}
		if c.release(nil); w.size() != 0 {
			t.Error("the claim stays")
		}
	})
}

func TestAClaimThatWasRevokedBeforeItSawItsGrantNeverHolds(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, other := w.pool(marking), w.pool(marking)
		w.hook(nil, failing("Add", errLost))
		c := w.claim(p, "job").failToEnqueue(errLost)
		c.revokeBy(other)
		c.enqueue(driver.Gone)
	})
}

func TestALongSessionIsRenewedAtEveryCheckIn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.timeout = time.Hour
		c := w.claim(w.pool(), "job")
		c.TTL = time.Hour
		c.enqueue(driver.Holding)
		time.Sleep(storekit.DefaultGrace / 3)
		w.hook(failing("Renew", errLost), nil)
		if _, err := c.pool.Renew(t.Context(), c.Claim); !errors.Is(err, errLost) {
			t.Errorf("the check-in gave %v", err)
		}
	})
}
