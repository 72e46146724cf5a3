package redlock_test

import (
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func conform(t *testing.T, store *testserver.Store) {
	drivertest.Run(t, func(t *testing.T) driver.Driver {
		d, err := driver.Open(t.Context(), store.URL())
		if err != nil {
			t.Fatal(err)
		}
		return d
	})
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conform(t, redisserver.Redlock(t))
}

func TestConformanceInThePlainLayout(t *testing.T) {
	t.Parallel()
	conform(t, redisserver.WithLayout(redisserver.Redlock(t), "plain"))
}

func TestConformanceWithOneServerDown(t *testing.T) {
	t.Parallel()
	store := redisserver.Redlock(t)
	store.Nodes[0].Kill()
	conform(t, store)
}

func TestConformanceWithOneServerHung(t *testing.T) {
	t.Parallel()
	store := redisserver.Redlock(t)
	store.Nodes[1].Pause()
	conform(t, store)
}
