// Package faults_test has the tests of one store that break its network or need
// several kinds of client.
package faults_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	_ "github.com/baton/baton/store/all"
)

// long is a lease that is not even renewed during a test.
const long = 5 * time.Minute

func init() { logging.Disable() }

func openLocker(t testing.TB, url string) *baton.Locker {
	t.Helper()
	return locktest.Open(t, url, baton.TTL(long))
}
