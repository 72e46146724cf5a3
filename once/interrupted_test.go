package once_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/runonce/results"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/memstore"
)

const ttl = 10 * time.Second // the default

var errDeclined = errors.New("declined")

func (s site) process(opts ...once.Option) (*consumer, *wire) {
	d, w := s.connect()
	return newConsumer(s.T, d, opts...), w
}

// crash has a process die after it has worked on the key for a while, and waits for its lease to end.
func (s site) crash(key string, after time.Duration, opts ...once.Option) {
	c, w := s.process(opts...)
	go func() {
		_, _, _ = c.Do(s.Context(), key, nil, func(context.Context) ([]byte, error) {
			time.Sleep(after)
			w.cut()
			<-s.Context().Done()
			return nil, errDeclined
		})
	}()
	time.Sleep(after + ttl)
	synctest.Wait()
}

func (s site) lose() {
	entries, _ := s.store.List(s.Context(), driver.Query{})
	s.store.Lose(entries[0].Name)
}

func TestAnInterruptedKeyDoesNotRunUntilItIsForgotten(t *testing.T) {
	onEachKind(t, func(s site) {
		s.crash("k", 0)
		c, _ := s.process()
		for range 2 {
			c.want("k", c.count, "", false, once.ErrInterrupted)
		}
		if err := c.Forget(s.Context(), "k"); err != nil {
			s.Error(err)
		}
		c.want("k", c.count, "run 1", false, nil)
	})
}

func TestAMarkLastsAsLongAsAResultFromTheEndOfTheLease(t *testing.T) {
	for _, work := range []time.Duration{0, 9 * time.Second, time.Hour + 9*time.Second} {
		onEachKind(t, func(s site) {
			s.crash("k", work, once.Keep(time.Minute))
			c, _ := s.process()
			time.Sleep(time.Minute)
			c.want("k", c.count, "", false, once.ErrInterrupted)
			time.Sleep(ttl)
			c.want("k", c.count, "run 1", false, nil)
		})
	}
}

func TestARetryIsToldOfTheInterruptionAndLeavesItOnRecord(t *testing.T) {
	onEachKind(t, func(s site) {
		s.crash("k", 0)
		plain, _ := s.process()
		c, _ := s.process(once.RetryInterrupted())
		told := func(ctx context.Context) ([]byte, error) { return fmt.Append(nil, once.Interrupted(ctx)), nil }
		c.want("k", returns("", errDeclined), "", false, errDeclined)
		plain.want("k", plain.count, "", false, once.ErrInterrupted)
		c.want("k", func(ctx context.Context) ([]byte, error) {
			if inner, _, err := c.Do(ctx, "other", nil, told); string(inner) != "false" {
				s.Errorf("a new key inside it got %q, %v", inner, err)
			}
			return told(ctx)
		}, "true", false, nil)
		plain.want("k", plain.count, "true", true, nil)
	})
}

func TestWhichFailuresCountAsInterrupted(t *testing.T) {
	onEachKind(t, func(s site) {
		c, _ := s.process()
		c.want("declined", returns("", errDeclined), "", false, errDeclined)
		c.want("declined", c.count, "run 1", false, nil)

		c.want("unsure", returns("", fmt.Errorf("no answer: %w", once.ErrInterrupted)), "", false, once.ErrInterrupted)
		c.want("unsure", c.count, "", false, once.ErrInterrupted)
		c.want("inner", returns("", fmt.Errorf("the stock's lock: %w", baton.ErrLost)), "", false, baton.ErrLost)
		c.want("inner", c.count, "", false, once.ErrInterrupted)

		c.want("lost", func(ctx context.Context) ([]byte, error) {
			s.lose()
			return nil, ctx.Err()
		}, "", false, baton.ErrLost)
		c.want("lost", c.count, "", false, once.ErrInterrupted)
	})
}

func TestARunThatWasOvertakenDoesNotRemoveItsSuccessorsMark(t *testing.T) {
	onEachKind(t, func(s site) {
		slow, w := s.process()
		slow.want("k", func(context.Context) ([]byte, error) {
			w.on(func(_ int, send func()) error { // its clean-up arrives after its lease
				time.Sleep(3 * ttl)
				send()
				return nil
			})
			go func() {
				time.Sleep(ttl + time.Second)
				s.crash("k", 0, once.RetryInterrupted())
			}()
			return nil, errDeclined
		}, "", false, errDeclined)
		c, _ := s.process()
		c.want("k", c.count, "", false, once.ErrInterrupted)
	})
}

// A process is cut off at each request in turn, for good or for one request, before or after the store has it.
func TestNoFaultAtAnyStepGivesTwoEffectsOrHidesOne(t *testing.T) {
	onEachKind(t, func(s site) {
		for i := range 4 * 12 {
			step, arrives, forGood, key := 1+i/4, i&1 == 0, i&2 == 0, fmt.Sprint(i)
			c, w := s.process()
			w.on(func(n int, send func()) error {
				if n < step || n == step && arrives || n > step && !forGood {
					send()
				}
				if n == step || n > step && forGood {
					return errCut
				}
				return nil
			})
			_, _, first := c.Do(s.Context(), key, nil, c.count)
			time.Sleep(2 * ttl)
			next, _ := s.process()
			_, replayed, second := next.Do(s.Context(), key, nil, next.count)
			switch ran := c.runs.Load() > 0; {
			case ran && (next.runs.Load() > 0 || errors.Is(first, baton.ErrUnavailable)), !ran && (first == nil || replayed),
				second != nil && (!forGood || !errors.Is(second, once.ErrInterrupted)):
				s.Errorf("step %d, arrives %v, for good %v: ran %v with %v; then %d runs with %v", step, arrives, forGood, ran, first, next.runs.Load(), second)
			}
		}
	})
}

func TestACallerThatLeavesWhileItsMarkIsOnItsWayLeavesTheKeyNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConsumer(t, slowMarks{memstore.New()})
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, _, err := c.Do(ctx, "k", nil, c.count); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the caller that left got %v", err)
		}
		time.Sleep(time.Second)
		c.want("k", c.count, "run 1", false, nil)
	})
}

// slowMarks takes a moment to write a mark, and writes it also if its sender has left.
type slowMarks struct{ *memstore.Store }

func (l slowMarks) SwapResponse(ctx context.Context, key string, old, value []byte, keep time.Duration) ([]byte, error) {
	var other []byte
	done := make(chan error, 1)
	go func() {
		if value != nil {
			time.Sleep(50 * time.Millisecond)
		}
		var err error
		other, err = l.Store.SwapResponse(context.WithoutCancel(ctx), key, old, value, keep)
		done <- err
	}()
	select {
	case err := <-done:
		return other, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestADamagedMarkRefusesTheKey(t *testing.T) {
	onEachKind(t, func(s site) {
		c, _ := s.process(once.RetryInterrupted())
		for key, mark := range map[string]string{"short": "\x01abc", "later": "\x02" + strings.Repeat("x", 16)} {
			id := results.Hash([]byte("once"), nil, []byte(key)).String()
			_ = s.store.SaveResponse(s.Context(), id+":started", []byte(mark), time.Hour)
			for range 2 {
				c.want(key, c.count, "", false, baton.ErrRefused)
			}
		}
	})
}

func TestShutdownStoresTheResultAndCloseLeavesTheKeyInterrupted(t *testing.T) {
	onEachKind(t, func(s site) {
		next, _ := s.process()
		c, _ := s.process()
		stopped := make(chan error, 1)
		c.want("a", func(ctx context.Context) ([]byte, error) {
			go func() { stopped <- c.locker.Shutdown(s.Context()) }()
			time.Sleep(time.Minute)
			c.want("new", c.count, "", false, baton.ErrClosed)
			return []byte("sold"), c.locker.Do(ctx, "stock", func(context.Context) error { return nil })
		}, "sold", false, nil)
		if err := <-stopped; err != nil {
			s.Error(err)
		}
		next.want("a", next.count, "sold", true, nil)

		c, w := s.process()
		var returned time.Time
		c.want("b", func(context.Context) ([]byte, error) {
			_ = c.locker.Close()
			w.cut()
			returned = time.Now()
			return []byte("sold"), nil
		}, "sold", false, once.ErrNotKept)
		if took := time.Since(returned); took > 0 {
			s.Errorf("it retried for %v on a closed client", took)
		}
		time.Sleep(ttl)
		next.want("b", next.count, "", false, once.ErrInterrupted)
	})
}

func TestWhatWasFoundDuringTheStoresWaitIsLookedAtAgain(t *testing.T) {
	onEachKind(t, func(s site) {
		c, w := s.process()
		w.grace = time.Now().Add(ttl / 2)
		go func() { // a holder that the store has forgotten
			time.Sleep(time.Second)
			record := results.Encode(results.Hash(nil), []byte("first"))
			_ = s.store.SaveResponse(s.Context(), results.Hash([]byte("once"), nil, []byte("k")).String(), record, time.Hour)
		}()
		c.want("k", c.count, "first", true, nil)
		w.grace = time.Now().Add(ttl / 2)
		c.want("new", c.count, "run 1", false, nil)
	})
}

func TestRequestsForARunAndAReplay(t *testing.T) {
	onEachKind(t, func(s site) {
		c, w := s.process()
		large := strings.Repeat("x", driver.MaxCargo)
		var got [4]int
		for i, result := range []string{"small", "small", large, large} {
			w.on(nil)
			c.want(result[:5], returns(result, nil), result, i%2 == 1, nil)
			got[i] = w.count()
		}
		if want := map[string][4]int{"forgetter": {9, 1, 9, 1}, "swapper": {7, 1, 7, 1}, "carrier": {2, 1, 3, 2}}[s.kind]; got != want {
			s.Errorf("the requests were %v, want %v", got, want)
		}
	})
}

func TestCallersThatWaitShareOneWaitAndItsOutcome(t *testing.T) {
	for _, failure := range []error{nil, errDeclined} {
		onEachKind(t, func(s site) {
			c, w := s.process(once.Wait(time.Minute))
			origin := func(context.Context) ([]byte, error) {
				c.runs.Add(1)
				time.Sleep(time.Second)
				return []byte("page"), failure
			}
			var wg sync.WaitGroup
			for range 300 {
				wg.Go(func() {
					result, _, err := c.Do(s.Context(), "k", nil, origin)
					if !errors.Is(err, failure) || err == nil && string(result) != "page" {
						s.Errorf("got %q, %v", result, err)
					}
					clear(result)
				})
				synctest.Wait()
			}
			wg.Wait()
			if runs := map[error]int32{nil: 1, errDeclined: 2}[failure]; c.runs.Load() != runs || w.count() > 20 {
				s.Errorf("%d runs and %d requests, want %d runs", c.runs.Load(), w.count(), runs)
			}
		})
	}
}

func TestACallerThatLeavesDoesNotEndTheWaitOfOthers(t *testing.T) {
	onEachKind(t, func(s site) {
		holder, _ := s.process()
		go holder.want("k", func(context.Context) ([]byte, error) { time.Sleep(100 * time.Second); return []byte("late"), nil }, "late", false, nil)
		synctest.Wait()
		c, _ := s.process(once.Wait(time.Minute))
		ctx, cancel := context.WithTimeout(s.Context(), time.Second)
		defer cancel()
		go func() { _, _, _ = c.Do(ctx, "k", nil, c.count) }()
		synctest.Wait()
		go c.want("k", c.count, "", false, once.ErrInFlight)
		time.Sleep(50 * time.Second)
		c.want("k", c.count, "late", true, nil)
	})
}

func TestLargeResultsAreSavedAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := &slowSaves{Store: memstore.New()}
		c, result := newConsumer(t, link), strings.Repeat("x", 1<<20)
		var wg sync.WaitGroup
		for i := range 40 {
			wg.Go(func() {
				c.want(fmt.Sprint(i), func(context.Context) ([]byte, error) { time.Sleep(time.Second); return []byte(result), nil }, result, false, nil)
			})
		}
		if wg.Wait(); link.saves.Load() != 40 || link.crowded.Load() {
			t.Errorf("%d saves; more than two at once: %v", link.saves.Load(), link.crowded.Load())
		}
	})
}

// slowSaves takes longer for each save than a small request may.
type slowSaves struct {
	*memstore.Store
	saves, flying atomic.Int32
	crowded       atomic.Bool
}

func (l *slowSaves) SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error {
	l.saves.Add(1)
	if l.flying.Add(1) > 2 {
		l.crowded.Store(true)
	}
	defer l.flying.Add(-1)
	time.Sleep(6 * time.Second)
	return errors.Join(ctx.Err(), l.Store.SaveResponse(ctx, key, value, keep))
}
