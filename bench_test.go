package baton_test

import (
	"context"
	"crypto/rand"
	"testing"
)

// BenchmarkCycle shows what the core adds to a store's own time.
func BenchmarkCycle(b *testing.B) {
	locker := open()
	defer func() { _ = locker.Close() }()
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		name := rand.Text()
		for pb.Next() {
			lock, err := locker.Lock(ctx, name)
			if err == nil {
				err = lock.Unlock(ctx)
			}
			if err != nil {
				b.Error(err)
			}
		}
	})
}
