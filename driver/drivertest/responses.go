package drivertest

import (
	"bytes"
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/driver"
)

// RunResponses checks a store of responses. It uses keys of its own.
func RunResponses(t *testing.T, r driver.Responses) {
	run := func(name string, check func(responses)) {
		t.Run("Responses"+name, func(t *testing.T) { check(responses{t, r, newID()}) })
	}
	run("KeepAnyBytes", func(r responses) {
		r.expect(r.key, nil)
		for _, size := range []int{1, 1000, 8 << 20} {
			value := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(value) // never fails
			key := newID()
			r.save(key, value, long)
			r.expect(key, value)
		}
	})
	run("CompareKeysByteForByte", func(r responses) {
		keys := []string{"a", "A", "a:", "_", "-", strings.Repeat("k", 95) + "1", strings.Repeat("k", 95) + "2"}
		for _, key := range keys {
			r.save(r.key+key, []byte(key), long)
		}
		for _, key := range keys {
			r.expect(r.key+key, []byte(key))
		}
	})
	if forgetter, ok := r.(driver.Forgetter); ok {
		run("CanBeForgotten", func(r responses) {
			r.save(r.key, []byte("first"), long)
			r.save(r.key+"2", []byte("other"), long)
			for range 2 {
				if err := forgetter.ForgetResponse(r.Context(), r.key); err != nil {
					r.Errorf("ForgetResponse(%q): %v", r.key, err)
				}
				r.expect(r.key, nil)
			}
			r.save(r.key, []byte("second"), long)
			r.expect(r.key, []byte("second"))
			r.expect(r.key+"2", []byte("other"))
		})
	}
	if swapper, ok := r.(driver.Swapper); ok {
		run("AreSwappedOnlyForTheOldValue", func(r responses) { r.checkSwaps(swapper) })
		run("HaveOneWinnerOfASwap", func(r responses) { r.raceSwaps(swapper) })
	}
	run("KeepTheFirstValue", func(r responses) {
		seen := make([][]byte, 8)
		var wg sync.WaitGroup
		for i := range seen {
			wg.Go(func() {
				r.save(r.key, []byte{byte(i)}, long)
				seen[i] = r.load(r.key)
			})
		}
		wg.Wait()
		r.save(r.key, []byte("late"), long)
		for _, value := range seen {
			if r.expect(r.key, value); value == nil {
				r.Error("a value was missing just after a save")
			}
		}
	})
	run("ExpireAndMakeRoom", func(r responses) {
		saved := time.Now()
		r.save(r.key, []byte("old"), short)
		for r.load(r.key) != nil {
			if time.Since(saved) > limit {
				r.Fatal("the value never expired")
			}
			time.Sleep(20 * time.Millisecond)
		}
		if lived := time.Since(saved); lived < short-time.Millisecond {
			r.Errorf("the value was kept for only %v of %v", lived, short)
		}
		r.save(r.key, []byte("new"), long)
		r.expect(r.key, []byte("new"))
	})
}

type responses struct {
	*testing.T
	store driver.Responses
	key   string
}

func (r responses) save(key string, value []byte, keep time.Duration) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	// A replica may be slow to confirm a large value. That outcome is unknown,
	// which the contract allows, and the caller then saves again.
	err := r.store.SaveResponse(ctx, key, value, keep)
	for err != nil && len(value) > 1<<20 && ctx.Err() == nil {
		r.Logf("saving again after: %v", err)
		time.Sleep(short)
		err = r.store.SaveResponse(ctx, key, value, keep)
	}
	if err != nil {
		r.Errorf("SaveResponse(%q): %v", key, err)
	}
}

func (r responses) load(key string) []byte {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	value, err := r.store.LoadResponse(ctx, key)
	if err != nil {
		r.Errorf("LoadResponse(%q): %v", key, err)
	}
	return value
}

func (r responses) expect(key string, want []byte) {
	r.Helper()
	if got := r.load(key); !bytes.Equal(got, want) || (got == nil) != (want == nil) {
		r.Errorf("LoadResponse(%q) = %d bytes %.20q, want %d bytes %.20q", key, len(got), got, len(want), want)
	}
}

func (r responses) swap(store driver.Swapper, old, value []byte, keep time.Duration) (other []byte) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	other, err := store.SwapResponse(ctx, r.key, old, value, keep)
	if err != nil {
		r.Errorf("SwapResponse(%q): %v", r.key, err)
	}
	return other
}

func (r responses) checkSwaps(store driver.Swapper) {
	a, b, c := []byte("a'\x00\xff"), []byte("A'\x00\xff"), []byte("c")
	for i, step := range []struct{ old, value, other, then []byte }{
		{a, nil, nil, nil}, {c, a, nil, a}, {nil, a, nil, a}, {nil, b, a, a}, {b, nil, a, a}, {nil, nil, a, a},
		{a, b, nil, b}, {a, b, nil, b}, {b, nil, nil, nil}, {b, nil, nil, nil},
	} {
		if other := r.swap(store, step.old, step.value, long); !bytes.Equal(other, step.other) {
			r.Errorf("step %d found %q in its way, want %q", i, other, step.other)
		}
		r.expect(r.key, step.then)
	}
	r.swap(store, nil, a, long)
	swapped := time.Now()
	r.swap(store, a, a, short) // sets the time anew
	for r.swap(store, nil, b, long) != nil {
		if time.Since(swapped) > limit {
			r.Fatal("the value never expired")
		}
		time.Sleep(50 * time.Millisecond)
	}
	if lived := time.Since(swapped); lived < short-time.Millisecond {
		r.Errorf("the value was kept for only %v of %v", lived, short)
	}
}

func (r responses) raceSwaps(store driver.Swapper) {
	var old []byte
	for round := range byte(3) {
		winners := make(chan []byte, 8)
		var wg sync.WaitGroup
		for i := range byte(cap(winners)) {
			wg.Go(func() {
				if value := []byte{round, i}; r.swap(store, old, value, long) == nil {
					winners <- value
				}
			})
		}
		if wg.Wait(); len(winners) != 1 {
			r.Fatalf("%d swaps of one value succeeded", len(winners))
		}
		old = <-winners
		r.expect(r.key, old)
	}
}
