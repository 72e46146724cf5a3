package redisstore_test

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/store/redisstore"
)

func init() { logging.Disable() }

func openDriver(t testing.TB, url string) *redisstore.Store {
	t.Helper()
	d, err := driver.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d.(*redisstore.Store)
}
