package chaos

import (
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/test/chaos/worker"
)

// A gauge is a figure that steady load must leave flat. Its slack is what the
// calls in flight and full connection pools can account for.
type gauge struct {
	name    string
	slack   int
	samples []int
}

// TestSoak compares the second quarter of a run, when pools and caches have
// filled, with the last. The figures are sums over the four workers.
func TestSoak(t *testing.T) {
	const samples = 20
	eachDeployment(t, 5, func(s setup) bool { return s.soak }, func(t *testing.T, d deployment) {
		d.leases, d.released = slices.Repeat([]time.Duration{worker.Wait}, 4), false
		r := startRun(t, d, worker.Job{Names: 4, Rest: 20 * time.Millisecond, Steady: true})
		goroutines, heap := &gauge{name: "goroutines", slack: 60}, &gauge{name: "heap KiB", slack: 2048}
		conns, size := &gauge{name: "connections", slack: 16}, &gauge{name: "store size", slack: 60}
		for range samples {
			time.Sleep(duration(6*time.Second) / samples)
			var sum worker.Usage
			open := 0
			for _, h := range r.hosts {
				h.send(worker.Order{Measure: true})
				line, ok := h.await(hangLimit)
				if !ok {
					t.Fatalf("worker %s does not answer", h.name)
				}
				sum.Goroutines += line.Usage.Goroutines
				sum.Heap += line.Usage.Heap
				if h.link != nil {
					open += h.link.Conns()
				}
			}
			goroutines.add(sum.Goroutines)
			heap.add(sum.Heap >> 10)
			conns.add(open)
			size.add(d.Size(t))
		}
		for _, g := range []*gauge{goroutines, heap, conns, size} {
			early, late := median(g.samples[samples/4:samples/2]), median(g.samples[samples*3/4:])
			t.Logf("%s: %d early, %d late", g.name, early, late)
			if late > early+g.slack {
				t.Errorf("%s grew: %v", g.name, g.samples)
			}
		}
		found := r.drain()
		h := r.snapshot()
		t.Logf("%d holds", len(h.Holds))
		for _, v := range append(h.violations(r.promises), found...) {
			t.Fatal(v)
		}
	})
}

func (g *gauge) add(sample int) { g.samples = append(g.samples, sample) }

func median(samples []int) int { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
