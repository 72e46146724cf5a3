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
	synctest.Test(t, func(t *testing.T) {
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

func TestStalledRequestIsOvertaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := doubler(new([]int)), time.Now()
		stalled := start(t.Context(), t, b, 60_000)
		if err := <-start(t.Context(), t, b, 0); err != nil || time.Since(began) != patience {
			t.Errorf("%v after %v", err, time.Since(began))
		}
		if err := <-stalled; err != nil {
			t.Error(err)
		}
	})
}

func TestShortDeadlineFailsOnlyItsOwnCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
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
