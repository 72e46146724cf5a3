package testserver

import (
	"testing"
	"time"
)

// Eventually polls until done reports true. Its limit is far above what any
// step needs, so that it tells a hang from a slow machine.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
