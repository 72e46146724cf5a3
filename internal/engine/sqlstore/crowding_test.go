package sqlstore

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestClientsThatStartTogetherRenewApartAndNoMoreOften(t *testing.T) {
	for ttl, period := range map[time.Duration]time.Duration{9 * time.Second: 3 * time.Second, time.Hour: renewalPeriod} {
		synctest.Test(t, func(t *testing.T) {
			var tenths [10]int
			for range 1000 {
				tenths[(newAccess(nil, 1).onBeat(0, ttl)-1)*10/period]++
			}
			for _, n := range tenths {
				if n > 300 {
					t.Fatalf("TTL %v: renewals in each tenth of the period: %v", ttl, tenths)
				}
			}

			a := newAccess(nil, 1)
			time.Sleep(a.onBeat(0, ttl))
			if got := a.onBeat(time.Hour, ttl); got != period {
				t.Errorf("TTL %v: the next renewal is in %v, want %v", ttl, got, period)
			}
			if got := a.onBeat(time.Second, ttl); got != time.Second {
				t.Errorf("TTL %v: a claim ahead lapses in 1s, but the waiter asks in %v", ttl, got)
			}
		})
	}
}

func TestHoldersShareTheSmallestLimitThatIsOverHalfUsed(t *testing.T) {
	for want, limits := range map[int64][]Limit{
		0:   {{Most: 100, Used: 50}, {Most: 0, Used: 50}},
		8:   {{Most: 100, Used: 90}, {Most: 8, Used: 5}},
		100: {{Most: 100, Used: 60}, {Most: 8, Used: 1}},
	} {
		if got := newUsage(limits).scarcest; got != want {
			t.Errorf("%v: got %d, want %d", limits, got, want)
		}
	}
}
