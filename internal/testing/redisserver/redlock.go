package redisserver

import (
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// Redlock starts three independent servers. The arguments go to each of them.
func Redlock(t testing.TB, args ...string) *testserver.Store {
	t.Helper()
	store := &testserver.Store{URLFor: func(addrs []string) string { return "redlock://" + strings.Join(addrs, ",") + "?" + NoStartupWait }}
	store.Size = func(t testing.TB) int { return redisSize(t, store.Nodes...) }
	for range 3 {
		node := redisNode(t, "", args...)
		store.Nodes, store.Addrs = append(store.Nodes, node), append(store.Addrs, node.Addr)
	}
	testserver.Start(t, store.Nodes...)
	return store
}

// WithLayout returns the same Redis store with a layout in its URL.
func WithLayout(store *testserver.Store, layout string) *testserver.Store {
	with := *store
	with.URLFor = func(addrs []string) string {
		url := store.URLFor(addrs)
		if strings.Contains(url, "?") {
			return url + "&layout=" + layout
		}
		return url + "?layout=" + layout
	}
	return &with
}
