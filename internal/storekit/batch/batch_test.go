package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// doubler doubles numbers. A request takes as many milliseconds as its first number.
func doubler(sizes *[]int) *Batcher[int, int] {
	var mu sync.Mutex
	return &Batcher[int, int]{Size: 4, Lanes: 1, Send: func(ctx context.Context, calls []*Call[int, int]) error {
		mu.Lock()
		*sizes = append(*sizes, len(calls))
		mu.Unlock()
		time.Sleep(time.Duration(calls[0].In) * time.Millisecond)
		for _, c := range calls {
			c.Out = 2 * c.In
		}
		return ctx.Err()
	}}
}

// start makes a call in the background, and returns once it is sent or pending.
func start(ctx context.Context, t *testing.T, b *Batcher[int, int], in int) <-chan error {
	done := make(chan error, 1)
	go func() {
		out, err := b.Do(ctx, in)
		if err == nil && out != 2*in {
			t.Errorf("Do(%d) = %d", in, out)
		}
		done <- err
	}()
	synctest.Wait()
	return done
}

func TestLoneCallGoesAtOnceAndPendingOnesGoTogether(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		b := doubler(&sizes)
		var calls []<-chan error
		for in := range 7 {
			calls = append(calls, start(t.Context(), t, b, in+1))
		}
		for _, done := range calls {
			if err := <-done; err != nil {
				t.Error(err)
			}
		}
		if !slices.Equal(sizes, []int{1, 4, 2}) {
			t.Errorf("requests had %v calls", sizes)
		}
	})
}

func TestLargeCallsTakeSeveralPlaces(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		b := doubler(&sizes)
		b.Places = func(in *int) int { return *in }
		var last <-chan error
		for _, in := range []int{1, 9, 2, 3, 1, 1, 1} {
			last = start(t.Context(), t, b, in)
		}
		if err := <-last; err != nil || !slices.Equal(sizes, []int{1, 1, 2, 3}) {
			t.Errorf("requests had %v calls (%v)", sizes, err)
		}
	})
}

func TestStalledRequestIsOvertaken(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b, began := doubler(new([]int)), time.Now()
		stalled := start(t.Context(), t, b, 60_000)
		if err := <-start(t.Context(), t, b, 0); err != nil || time.Since(began) != stallAfter {
			t.Errorf("%v after %v", err, time.Since(began))
		}
		if err := <-stalled; err != nil {
			t.Error(err)
		}
	})
}

func TestShortDeadlineFailsOnlyItsOwnCall(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		b := doubler(&sizes)
		within := func(ms time.Duration) context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), ms*time.Millisecond)
			t.Cleanup(cancel)
			return ctx
		}
		start(t.Context(), t, b, 10)
		expired := start(within(5), t, b, 1)
		start(within(15), t, b, 10)
		patient := start(within(50), t, b, 1)
		if err := <-expired; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the expired call: %v", err)
		}
		if err := <-patient; err != nil || !slices.Equal(sizes, []int{1, 2}) {
			t.Errorf("%v, and requests had %v calls", err, sizes)
		}
	})
}

// bubble fails if a sender stays for good.
func bubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		time.Sleep(time.Hour)
	})
}

func TestACallKeepsItsOwnDeadlineBesideALaterOne(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b, began := doubler(new([]int)), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		start(t.Context(), t, b, 10)
		start(t.Context(), t, b, 5000)
		started := make(chan time.Duration, 2)
		b.Start(ctx, 1, func(int, error) { started <- time.Since(began) })
		defer func() {
			time.Sleep(time.Minute)
			if after := <-started; after != 20*time.Millisecond || len(started) > 0 {
				t.Errorf("the started call ended after %v, and %d more times", after, len(started))
			}
		}()
		if err := <-start(ctx, t, b, 1); err == nil || time.Since(began) != 20*time.Millisecond {
			t.Errorf("%v after %v", err, time.Since(began))
		}
	})
}

func TestUrgentCallsGoFirstAndASlowStoreGetsFewLanes(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b, began := doubler(new([]int)), time.Now()
		b.Urgent = func(in *int) bool { return *in == 0 }
		var answered sync.WaitGroup
		for range 100 {
			answered.Add(1)
			b.Start(t.Context(), 5000, func(int, error) { answered.Done() })
		}
		time.Sleep(time.Second)
		b.mu.Lock()
		if b.flying != b.Lanes+maxExtraLanes {
			t.Errorf("%d requests are in flight", b.flying)
		}
		b.mu.Unlock()
		if err := <-start(t.Context(), t, b, 0); err != nil || time.Since(began) > time.Second+stallAfter {
			t.Errorf("%v after %v", err, time.Since(began))
		}
		answered.Wait()
	})
}

func TestARepeatSharesACallThatIsNotSentYet(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		b := doubler(&sizes)
		b.Key = func(in *int) string { return map[int]string{10: "ten", 20: "twenty"}[*in] }
		var calls []<-chan error
		for _, in := range []int{10, 10, 20, 10, 3, 3, 20} {
			calls = append(calls, start(t.Context(), t, b, in))
		}
		time.Sleep(15 * time.Millisecond)
		calls = append(calls, start(t.Context(), t, b, 20)) // its answer must come from a later request
		for _, done := range calls {
			if err := <-done; err != nil {
				t.Error(err)
			}
		}
		if !slices.Equal(sizes, []int{1, 4, 1}) || len(b.unsent) > 0 {
			t.Errorf("requests had %v calls, and %d are remembered", sizes, len(b.unsent))
		}
	})
}

func TestARepeatOutlastsTheCallThatItShares(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := doubler(new([]int))
		b.Key = func(*int) string { return "same" }
		short, cancel := context.WithTimeout(t.Context(), 15*time.Millisecond)
		defer cancel()
		ahead, first, repeat := start(t.Context(), t, b, 10), start(short, t, b, 10), start(t.Context(), t, b, 10)
		if err := <-first; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the first call gave %v", err)
		}
		if err := errors.Join(<-ahead, <-repeat); err != nil {
			t.Error(err)
		}
	})
}

func TestCallsWithMoreToFollowGoWithTheLast(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		b := doubler(&sizes)
		b.More = func(in *int) bool { return *in < 3 }
		calls := []<-chan error{start(t.Context(), t, b, 1), start(t.Context(), t, b, 2), start(t.Context(), t, b, 3)}
		began := time.Now()
		for _, done := range calls {
			if err := <-done; err != nil {
				t.Error(err)
			}
		}
		if !slices.Equal(sizes, []int{3}) || time.Since(began) != time.Millisecond {
			t.Errorf("requests had %v calls, and took %v", sizes, time.Since(began))
		}
	})
}

func TestACallWaitsAMillisecondAtMostForMore(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		b := doubler(&sizes)
		b.More = func(*int) bool { return true }
		began := time.Now()
		if _, err := b.Do(t.Context(), 0); err != nil || time.Since(began) != time.Millisecond {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestYieldingDelaysAndLosesNoCall(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		var calls sync.WaitGroup
		b := doubler(&sizes)
		b.Yield, b.Lanes = true, 2
		began := time.Now()
		for range 50 {
			calls.Add(1)
			go b.Start(t.Context(), 0, func(int, error) { calls.Done() })
		}
		if calls.Wait(); time.Since(began) != 0 {
			t.Errorf("the calls took %v", time.Since(began))
		}
	})
}
