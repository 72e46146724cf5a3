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
