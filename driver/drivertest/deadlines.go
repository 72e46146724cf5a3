package drivertest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/driver"
)

// RunDeadlines checks that each call returns at its own deadline from a store
// that has stopped answering, also beside calls whose deadlines are later. stall
// must make the store silent for this client, and resume must undo that.
func RunDeadlines(t *testing.T, d driver.Driver, stall, resume func()) {
	s := &suite{T: t, has: d.Features(), name: "t" + newID()[:12]}
	cl := &client{Driver: d, s: s}
	holder := cl.claim(long).enqueue(driver.Holding)
	holder.Held = true
	calls := map[string]func(context.Context){
		"Enqueue": func(ctx context.Context) { _, _ = d.Enqueue(ctx, cl.claim(long).try().Claim) },
		"Renew":   func(ctx context.Context) { _, _ = d.Renew(ctx, holder.Claim) },
		"Release": func(ctx context.Context) { _ = d.Release(ctx, driver.Release{Name: s.name, ID: newID()}) },
		"List":    func(ctx context.Context) { _, _ = d.List(ctx, driver.Query{Prefix: s.name, Exact: true}) },
	}
	if starter, ok := d.(driver.Starter); ok {
		calls["StartEnqueue"] = func(ctx context.Context) {
			done := make(chan struct{})
			starter.StartEnqueue(ctx, cl.claim(long).try().Claim, func(driver.Status, error) { close(done) })
			<-done
		}
	}

	stall()
	var patient, hasty sync.WaitGroup
	defer patient.Wait()
	defer resume()
	later := s.ctx()
	for range 8 { // more than a driver sends at a time, so that calls share requests
		for name, call := range calls {
			patient.Go(func() { call(later) })
			hasty.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), short/2)
				defer cancel()
				began := time.Now()
				if call(ctx); time.Since(began) > limit/4 {
					t.Errorf("%s with a deadline of %v returned after %v", name, short/2, time.Since(began))
				}
			})
		}
		time.Sleep(10 * time.Millisecond)
	}
	hasty.Wait()
}
