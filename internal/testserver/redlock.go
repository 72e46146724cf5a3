package testserver

import (
	"strings"
	"testing"
)

// Redlock starts three independent servers. The arguments go to each of them.
func Redlock(t testing.TB, args ...string) *Store {
	t.Helper()
	store := &Store{URLFor: func(addrs []string) string { return "redlock://" + strings.Join(addrs, ",") }}
	store.Size = func(t testing.TB) int { return layoutSize(t, store.Nodes) }
	for range 3 {
		node := redisNode(t, "", args...)
		store.Nodes, store.Addrs = append(store.Nodes, node), append(store.Addrs, node.Addr)
	}
	Start(t, store.Nodes...)
	return store
}

// WithLayout returns the same Redis store with a layout in its URL.
func WithLayout(store *Store, layout string) *Store {
	with := *store
	with.Size = func(t testing.TB) int { return layoutSize(t, store.Nodes) }
	with.URLFor = func(addrs []string) string {
		url := store.URLFor(addrs)
		if strings.Contains(url, "?") {
			return url + "&layout=" + layout
		}
		return url + "?layout=" + layout
	}
	return &with
}

// layoutSize counts the keys of the primaries among these servers, but for the
// token counters.
func layoutSize(t testing.TB, nodes []*Process) int {
	t.Helper()
	size := 0
	for _, node := range nodes {
		if !RedisIsPrimary(node) {
			continue
		}
		cmd, err := redisDo(node, "KEYS", "*")
		if err != nil {
			t.Fatal(err)
		}
		keys, _ := cmd.StringSlice()
		for _, key := range keys {
			if !strings.HasPrefix(key, "baton:recipe:") || !strings.HasSuffix(key, "}:token") {
				size++
			}
		}
	}
	return size
}
