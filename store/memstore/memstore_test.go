package memstore

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
)

func TestConformance(t *testing.T) {
	store := New()
	drivertest.Run(t, func(*testing.T) driver.Driver { return store })
	drivertest.RunResponses(t, store)
}

func TestWhatExpiredIsSweptWithoutBeingAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := New()
		for i := range 1000 {
			name := fmt.Sprint(i)
			if _, err := store.Enqueue(t.Context(), driver.Claim{Name: name, ID: name, TTL: time.Second}); err != nil {
				t.Fatal(err)
			}
			if err := store.SaveResponse(t.Context(), name, []byte{1}, time.Second); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Second)
		for range 2000 {
			if _, err := store.LoadResponse(t.Context(), "other"); err != nil {
				t.Fatal(err)
			}
		}
		if len(store.queues) > 0 || len(store.responses) > 0 {
			t.Errorf("%d queues and %d responses are left", len(store.queues), len(store.responses))
		}
	})
}
