package cas_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/testing/locktest"
)

const ttl = 10 * time.Second // the default

var errLost = errors.New("connection reset")

// A shelf is a stand-in store whose clock shows whole seconds, and is far from
// its clients' clocks.
type shelf struct {
	mu      sync.Mutex
	records map[string]cas.Record
	stamps  map[string]time.Time
	writes  int
	offset  time.Duration
}

// A path is one client's way to a shelf.
type path struct {
	*shelf
	loads, swaps atomic.Int64
	fault        atomic.Pointer[func(write func() error) error] // runs in place of a swap
}

func (s *shelf) clockLocked() cas.Clock {
	return cas.Clock{Time: time.Now().Add(s.offset).Truncate(time.Second), Precision: time.Second}
}

func (p *path) Load(_ context.Context, key string) (cas.Record, cas.Clock, error) {
	p.loads.Add(1)
	time.Sleep(time.Millisecond)
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.clockLocked()
	now.Written = p.stamps[key]
	return p.records[key], now, nil
}

func (p *path) Swap(_ context.Context, w cas.Write) (string, cas.Clock, error) {
	p.swaps.Add(1)
	time.Sleep(time.Millisecond)
	var version string
	var now cas.Clock
	write := func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.records[w.Key].Version != w.Version {
			return cas.ErrConflict
		}
		p.writes++
		version, now = fmt.Sprint(p.writes), p.clockLocked()
		p.records[w.Key] = cas.Record{Key: w.Key, Version: version, Body: w.Body}
		p.stamps[w.Key] = now.Time
		return nil
	}
	fault := p.fault.Load()
	if fault == nil {
		fault = new(func(write func() error) error { return write() })
	}
	if err := (*fault)(write); err != nil {
		return "", cas.Clock{}, err
	}
	return version, now, nil
}

func (s *shelf) List(_ context.Context, prefix string) (found []cas.Record, _ cas.Clock, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, r := range s.records {
		if strings.HasPrefix(key, prefix) {
			found = append(found, r)
		}
	}
	return found, s.clockLocked(), nil
}

func (s *shelf) Delete(_ context.Context, key, version string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records[key].Version == version {
		delete(s.records, key)
	}
	return nil
}

func (s *shelf) size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.records)
}

func (p *path) disturb(fault func(write func() error) error) { p.fault.Store(&fault) }

func (s *shelf) client(t *testing.T, config cas.Config) (*baton.Locker, *path) {
	p := &path{shelf: s}
	locker, err := baton.New(cas.New(p, config))
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker, p
}

func bubble(t *testing.T, test func(*testing.T, *shelf)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for writes that are still delayed
		test(t, &shelf{records: map[string]cas.Record{}, stamps: map[string]time.Time{}, offset: 1000*time.Hour + 337*time.Millisecond})
	})
}

func TestADeadHolderLapsesNeverEarlyAndAtMostTwoTicksLate(t *testing.T) {
	for phase := time.Duration(0); phase < time.Second; phase += 70 * time.Millisecond {
		bubble(t, func(t *testing.T, s *shelf) {
			time.Sleep(phase)
			dead, _ := s.client(t, cas.Config{})
			began := time.Now()
			locktest.Lock(t, dead, "x")
			locktest.Must(t, dead.Close())
			time.Sleep(ttl - 3*phase)
			next, _ := s.client(t, cas.Config{})
			locktest.Lock(t, next, "x")
			if after := time.Since(began); after < ttl || after > ttl+2*time.Second {
				t.Errorf("granted after %v", after)
			}
		})
	}
}

func TestANewProcessSeesAtOnceThatAHolderIsDead(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		dead, _ := s.client(t, cas.Config{})
		locktest.Lock(t, dead, "x")
		locktest.Must(t, dead.Close())
		time.Sleep(ttl + 2*time.Second)
		next, _ := s.client(t, cas.Config{})
		locktest.Lock(t, next, "x", baton.Wait(0))
	})
}

func TestACreateThatWasDelayedPastARemovalDoesNotCount(t *testing.T) {
	for name, reply := range map[string]error{"Answered": nil, "ReplyLost": errLost} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, s *shelf) {
				slow, p := s.client(t, cas.Config{})
				p.disturb(func(write func() error) error {
					p.fault.Store(nil)
					time.Sleep(30 * time.Second)
					return errors.Join(write(), reply)
				})
				late := make(chan int64, 1)
				go func() { late <- join(t, slow.Driver(), claimOf("a")) }()
				time.Sleep(2 * time.Second)
				other, _ := s.client(t, cas.Config{})
				between := locktest.Lock(t, other, "x")
				locktest.Unlock(t, between)
				if time.Sleep(20 * time.Second); s.size() != 0 {
					t.Fatal("the idle record is still there")
				}
				if token := <-late; token <= between.Token() {
					t.Errorf("token %d came after %d", token, between.Token())
				}
			})
		})
	}
}

func TestALeaseIsNotReckonedFromAClockThatHasJumped(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		first, _ := s.client(t, cas.Config{})
		locktest.Unlock(t, locktest.Lock(t, first, "x"))
		s.mu.Lock()
		s.offset += time.Hour
		s.mu.Unlock()
		held := locktest.Lock(t, first, "x")
		second, _ := s.client(t, cas.Config{})
		if _, err := second.TryLock(t.Context(), "x"); !errors.Is(err, baton.ErrBusy) {
			t.Errorf("beside a hold that says %v, a try gave %v", held.Err(), err)
		}
	})
}

// leaseEnd returns when the stored claim with a token lapses, on the clients' clock.
func (s *shelf) leaseEnd(token int64) (end time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stored := range s.records {
		var r struct{ Claims []struct{ T, E int64 } }
		if err := json.Unmarshal(stored.Body, &r); err != nil {
			return end, err
		}
		for _, c := range r.Claims {
			if c.T == token {
				end = time.UnixMicro(c.E).Add(-s.offset)
			}
		}
	}
	return end, nil
}

// unlock checks that a lock that says it is held has a live claim, and that Unlock
// then reports a loss only if the lease ran out while the release was on its way.
func (s *shelf) unlock(ctx context.Context, lock *baton.Lock) error {
	end, err := s.leaseEnd(lock.Token())
	if err != nil {
		return err
	}
	began, held := time.Now(), lock.Err() == nil
	switch err := lock.Unlock(ctx); {
	case !held:
	case !end.After(began):
		return fmt.Errorf("token %d was held without a live claim", lock.Token())
	case err != nil && (!errors.Is(err, baton.ErrLost) || time.Now().Before(end)):
		return fmt.Errorf("with %v of the lease left: %w", time.Until(end), err)
	}
	return nil
}

func TestLostRepliesAndDelayedWritesKeepExclusionAndTokens(t *testing.T) {
	for seed := range uint64(5) {
		bubble(t, func(t *testing.T, s *shelf) {
			var mu sync.Mutex // guards these three
			seeded := rand.New(rand.NewPCG(seed, 0))
			var last *baton.Lock
			holds := 0
			random := func(n time.Duration) time.Duration {
				mu.Lock()
				defer mu.Unlock()
				return time.Duration(seeded.Int64N(int64(n)))
			}
			var workers sync.WaitGroup
			for range 4 {
				locker, p := s.client(t, cas.Config{})
				p.disturb(func(write func() error) error {
					switch random(8) {
					case 0:
						_ = write()
						return errLost
					case 1:
						time.AfterFunc(random(40*time.Second), func() { _ = write() })
						return errLost
					case 2:
						defer time.Sleep(random(2 * time.Second))
					}
					return write()
				})
				for range 2 {
					workers.Go(func() {
						for range 30 {
							time.Sleep(random(3) * random(time.Minute)) // also long enough for the record to go
							lock, err := locker.Lock(t.Context(), "x", baton.TTL(3*time.Second), baton.Wait(time.Minute))
							if err != nil {
								continue
							}
							mu.Lock()
							if lock.Err() == nil {
								if last != nil && (last.Err() == nil || last.Token() >= lock.Token()) {
									t.Errorf("seed %d: token %d holds after %d, which says %v", seed, lock.Token(), last.Token(), last.Err())
								}
								last = lock
								holds++
							}
							mu.Unlock()
							time.Sleep(random(5 * time.Second))
							if err := s.unlock(t.Context(), lock); err != nil {
								t.Errorf("seed %d: %v", seed, err)
							}
						}
					})
				}
			}
			if workers.Wait(); holds < 200 {
				t.Errorf("seed %d: only %d holds", seed, holds)
			}
		})
	}
}

func TestCallsShareSwapsAndWaitersLookWithoutWriting(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		holder, own := s.client(t, cas.Config{})
		locktest.Unlock(t, locktest.Lock(t, holder, "x"))
		if n := own.loads.Load() + own.swaps.Load(); n != 3 {
			t.Errorf("a lock and an unlock took %d requests", n)
		}
		held := locktest.Lock(t, holder, "x")
		crowd, p := s.client(t, cas.Config{})
		var served sync.WaitGroup
		for range 200 {
			served.Go(func() {
				if err := crowd.Do(t.Context(), "x", func(context.Context) error { return nil }, baton.TTL(time.Hour)); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(5 * time.Second)
		if swaps, loads := p.swaps.Load(), p.loads.Load(); swaps > 3 || loads > 20 {
			t.Errorf("200 waiters took %d swaps and %d loads", swaps, loads)
		}
		locktest.Unlock(t, held)
		served.Wait()
	})
}

func TestAFullQueueRefusesAClaimAndGoesOn(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		const most = 8 << 10
		locker, _ := s.client(t, cas.Config{MaxBody: most})
		var locks []*baton.Lock
		for {
			lock, err := locker.Lock(t.Context(), strings.Repeat("\x00", 512), baton.Limit(1<<31-1), baton.Owner("<\x00>"), baton.MinHold(time.Hour))
			if err != nil {
				if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "the queue is full") || len(locks) < 20 {
					t.Fatalf("claim %d: %v", len(locks)+1, err)
				}
				break
			}
			locks = append(locks, lock)
		}
		time.Sleep(3 * ttl)
		for _, lock := range locks {
			locktest.Unlock(t, lock)
		}
		records, _, _ := s.List(t.Context(), "")
		if len(records[0].Body) > most {
			t.Errorf("the record has %d bytes", len(records[0].Body))
		}
	})
}

func TestWhatOtherClientsLeftIsSweptUp(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		gone, _ := s.client(t, cas.Config{})
		locktest.Unlock(t, locktest.Lock(t, gone, "used"))
		locktest.Lock(t, gone, "died")
		locktest.Lock(t, gone, "live", baton.TTL(time.Hour))
		responses := gone.Driver().(driver.Responses)
		locktest.Must(t, responses.SaveResponse(t.Context(), "old", []byte("a"), time.Second))
		locktest.Must(t, responses.SaveResponse(t.Context(), "live", []byte("b"), time.Hour))
		locktest.Must(t, gone.Close())
		time.Sleep(time.Minute)
		next, _ := s.client(t, cas.Config{})
		locktest.Unlock(t, locktest.Lock(t, next, "own"))
		if time.Sleep(time.Minute); s.size() != 2 {
			t.Errorf("%d records are left, want the two live ones", s.size())
		}
	})
}

func TestARemovedValueLeavesNoRecord(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		locker, p := s.client(t, cas.Config{})
		mark := []byte("mark")
		for i, step := range []struct {
			old, value      []byte
			records, writes int
		}{{mark, nil, 0, 0}, {nil, mark, 1, 1}, {nil, nil, 1, 1}, {mark, nil, 0, 2}} {
			_, err := locker.Driver().(driver.Swapper).SwapResponse(t.Context(), "k", step.old, step.value, time.Hour)
			if locktest.Must(t, err); s.size() != step.records || int(p.swaps.Load()) != step.writes {
				t.Errorf("after step %d there are %d records, from %d writes", i, s.size(), p.swaps.Load())
			}
		}
	})
}

func TestARecordOfAnotherFormatIsRefusedAndKept(t *testing.T) {
	for body, cause := range map[string]string{`{"format":2,"claims":"new"}`: "upgrade", `{"form`: "damaged", `{}`: "not baton's"} {
		bubble(t, func(t *testing.T, s *shelf) {
			first, _ := s.client(t, cas.Config{})
			locktest.Lock(t, first, "x")
			locktest.Must(t, first.Close())
			for key, r := range s.records {
				s.records[key] = cas.Record{Key: key, Version: r.Version, Body: []byte(body)}
			}
			time.Sleep(time.Minute)
			second, p := s.client(t, cas.Config{})
			_, err := second.Lock(t.Context(), "x")
			if time.Sleep(time.Minute); !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), cause) || p.swaps.Load() > 0 || s.size() != 1 {
				t.Errorf("%s gave %v", body, err)
			}
		})
	}
}

func TestADelayedJoinDoesNotOutliveItsRelease(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		quitter, p := s.client(t, cas.Config{})
		p.disturb(func(write func() error) error {
			time.AfterFunc(6*time.Second, func() { _ = write() })
			return errLost
		})
		if _, err := quitter.Lock(t.Context(), "x", baton.TTL(time.Hour), baton.Wait(time.Second)); !errors.Is(err, baton.ErrUnavailable) {
			t.Fatal(err)
		}
		p.fault.Store(nil)
		time.Sleep(time.Minute)
		rival, _ := s.client(t, cas.Config{})
		locktest.Lock(t, rival, "x", baton.Wait(0))
	})
}

func claimOf(id string) driver.Claim {
	return driver.Claim{Name: "x", ID: strings.Repeat(id, 32), TTL: time.Hour, Notify: func(driver.Notice) {}}
}

// join repeats an Enqueue as package baton does, but with no deadline, and returns the token.
func join(t *testing.T, d driver.Driver, c driver.Claim) int64 {
	st, err := d.Enqueue(t.Context(), c)
	if err != nil {
		st, err = d.Enqueue(t.Context(), c)
	}
	if err != nil {
		t.Error(err)
	}
	return st.Token
}

func TestAJoinThatWasGivenUpIsNotRepeatedWithItsBatch(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		locker, p := s.client(t, cas.Config{})
		d, quitter := locker.Driver(), claimOf("b")
		var swaps atomic.Int64
		p.disturb(func(write func() error) error {
			if swaps.Add(1) == 2 { // that of the two later joins
				time.Sleep(6 * time.Second) // the release overtakes it
			}
			return write()
		})
		var joins sync.WaitGroup
		for _, id := range []string{"a", "c"} {
			joins.Go(func() { join(t, d, claimOf(id)) })
			if synctest.Wait(); id == "a" {
				time.Sleep(1500 * time.Microsecond) // its swap is under way
			}
		}
		soon, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := d.Enqueue(soon, quitter); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		locktest.Must(t, d.Release(t.Context(), driver.Release{Name: "x", ID: quitter.ID}))
		joins.Wait()
		if entries, err := d.List(t.Context(), driver.Query{}); err != nil || len(entries) != 2 {
			t.Errorf("%d claims are left, want 2: %v", len(entries), err)
		}
	})
}

func TestAWaiterFollowsARecordThatWasPutBack(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		holder, _ := s.client(t, cas.Config{})
		held := locktest.Lock(t, holder, "x", baton.TTL(time.Hour))
		locker, _ := s.client(t, cas.Config{})
		waiter := locktest.StartLock(t, locker, "x", baton.TTL(time.Hour))
		time.Sleep(time.Second)
		backup, _, _ := s.List(t.Context(), "")
		_, err := holder.Driver().Enqueue(t.Context(), claimOf("a"))
		locktest.Must(t, err)
		time.Sleep(time.Second) // the waiter sees a token that the backup lacks
		s.mu.Lock()
		s.records[backup[0].Key] = backup[0]
		s.mu.Unlock()
		locktest.Unlock(t, held)
		released := time.Now()
		if waiter.Await(t); time.Since(released) > time.Second {
			t.Errorf("granted after %v", time.Since(released))
		}
	})
}

func TestAWriteThatMayHaveHappenedIsNotReportedAsRefused(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		locker, p := s.client(t, cas.Config{})
		p.disturb(func(write func() error) error {
			p.disturb(func(func() error) error { return driver.ErrRefused }) // as when a login expires
			return errors.Join(write(), errLost)
		})
		if _, err := locker.Driver().Enqueue(t.Context(), claimOf("a")); !errors.Is(err, errLost) || errors.Is(err, driver.ErrRefused) {
			t.Errorf("got %v", err)
		}
	})
}

// These are the figures of the page on S3.
func TestWhatAHolderAndAWaiterCostInHalfAMinute(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		expect := func(who string, p *path, wantLoads, wantSwaps int64) {
			t.Helper()
			time.Sleep(ttl)
			loads, swaps := p.loads.Load(), p.swaps.Load()
			time.Sleep(30 * time.Second)
			loads, swaps = p.loads.Load()-loads, p.swaps.Load()-swaps
			if near := func(n, want int64) bool { return n >= want-1 && n <= want+1 }; !near(loads, wantLoads) || !near(swaps, wantSwaps) {
				t.Errorf("%s made %d loads and %d swaps, want about %d and %d", who, loads, swaps, wantLoads, wantSwaps)
			}
		}
		holder, p := s.client(t, cas.Config{})
		first := locktest.Lock(t, holder, "x")
		expect("a holder", p, 0, 9)
		locktest.Unlock(t, first)

		second := locktest.Lock(t, holder, "x", baton.TTL(45*time.Second))
		expect("a holder with a longer lease", p, 7, 2)
		locktest.Unlock(t, second)

		held := locktest.Lock(t, holder, "x", baton.TTL(time.Hour))
		expect("a holder with a long lease", p, 9, 0)
		locker, p := s.client(t, cas.Config{})
		waiter := locktest.StartLock(t, locker, "x")
		expect("a waiter", p, 60, 9)
		locktest.Unlock(t, held)
		released := time.Now()
		if waiter.Await(t); time.Since(released) > 510*time.Millisecond {
			t.Errorf("granted after %v", time.Since(released))
		}
	})
}

// A watchedPath hears of each change within a few milliseconds.
type watchedPath struct{ *path }

func (p watchedPath) Watch(ctx context.Context, key string, changed func()) error {
	for seen := "none"; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		p.mu.Lock()
		version := p.records[key].Version
		p.mu.Unlock()
		if version != seen {
			seen = version
			changed()
		}
	}
	return ctx.Err()
}

func TestClientsThatAreFarBackDoNotReadAfterEachRenewal(t *testing.T) {
	bubble(t, func(t *testing.T, s *shelf) {
		const clients = 40
		first, _ := s.client(t, cas.Config{})
		held := locktest.Lock(t, first, "x")
		var served sync.WaitGroup
		var last *path
		for range clients {
			last = &path{shelf: s}
			locker, err := baton.New(cas.New(watchedPath{last}, cas.Config{}))
			locktest.Must(t, err)
			t.Cleanup(func() { _ = locker.Close() })
			served.Go(func() {
				if err := locker.Do(t.Context(), "x", func(context.Context) error { return nil }); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(ttl / 3 / clients)
		}
		last.loads.Store(0)
		time.Sleep(ttl)
		if loads := last.loads.Load(); loads > clients {
			t.Errorf("the last client read %d times while the others renewed %d times", loads, 3*clients)
		}
		began := time.Now()
		locktest.Must(t, held.Unlock(t.Context()))
		if served.Wait(); time.Since(began) > time.Second {
			t.Errorf("%d hand-offs took %v", clients, time.Since(began))
		}
	})
}
