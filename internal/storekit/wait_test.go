package storekit

import (
	"math"
	"testing"
	"time"
)

func TestBackoffDoublesUpToItsLimitAndIsSpread(t *testing.T) {
	for n, most := range map[int]time.Duration{0: 10, 1: 20, 3: 80, 4: 100, math.MaxInt: 100} {
		most *= time.Millisecond
		seen := map[time.Duration]bool{}
		for range 100 {
			d := Backoff(n, 10*time.Millisecond, 100*time.Millisecond)
			if seen[d] = true; d < most/2 || d > most {
				t.Fatalf("pause %d is %v, want %v to %v", n, d, most/2, most)
			}
		}
		if len(seen) == 1 {
			t.Errorf("pause %d is always the same", n)
		}
	}
}
