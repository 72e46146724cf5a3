package recipe_test

import (
	"net/url"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/recipe"
	"github.com/baton/baton/internal/redisconn"
	"github.com/baton/baton/internal/testserver"
)

var layouts = map[string]recipe.Layout{"plain": recipe.Plain, "timestamp": recipe.Timestamp}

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
func eachLayout(t *testing.T, test func(*testing.T, recipe.Layout)) {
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
	store := start(t)
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drivertest.Run(t, func(t *testing.T) driver.Driver { return recipe.New(connect(t, store.URL()), layout) })
		})
	}
}

func TestConformanceOnOneServer(t *testing.T) { conform(t, testserver.Redis) }
func TestConformanceOnSentinel(t *testing.T)  { conform(t, testserver.RedisSentinel) }
func TestConformanceOnCluster(t *testing.T)   { conform(t, testserver.RedisCluster) }
