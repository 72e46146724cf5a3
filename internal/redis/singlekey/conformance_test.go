package singlekey_test

import (
	"maps"
	"net/url"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

var layouts = map[string]singlekey.Layout{"plain": singlekey.Plain, "timestamp": singlekey.Timestamp}

func connect(t *testing.T, rawURL string) *redisconn.Conn {
	t.Helper()
	u, err := url.Parse(rawURL)
	if err != nil {
		t.Fatal(err)
	}
	target, err := redisconn.ParseURL(u)
	if err != nil {
		t.Fatal(err)
	}
	client := target.Client()
	t.Cleanup(func() { _ = client.Close() })
	return redisconn.New(client, target.Settings)
}

// eachLayout runs a test for both layouts at once.
func eachLayout(t *testing.T, test func(*testing.T, singlekey.Layout)) {
	t.Parallel()
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, layout)
		})
	}
}

func conform(t *testing.T, start func(testing.TB, ...string) *testserver.Store) {
	t.Parallel()
	store, all := start(t), maps.Clone(layouts)
	all["redisson"] = singlekey.Redisson
	for name, layout := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drivertest.Run(t, func(t *testing.T) driver.Driver { return newDriver(connect(t, store.URL()), layout) })
		})
	}
}

func TestConformanceOnOneServer(t *testing.T) { conform(t, redisserver.Start) }
func TestConformanceOnSentinel(t *testing.T)  { conform(t, redisserver.Sentinel) }
func TestConformanceOnCluster(t *testing.T)   { conform(t, redisserver.Cluster) }
