//go:build linux

package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/testing/testserver"
)

// A client is one process's worth of a lock library.
type client struct {
	lock  func(ctx context.Context, name string) (unlock func() error, err error)
	close func()
}

// A role says what a contender's figures are for.
type role int

const (
	subject  role = iota // baton
	peer                 // baton is compared with the best of these
	forScale             // shown only
)

// A contender is one lock with one choice of settings.
type contender struct {
	name string
	role role
	// contendedOnly marks settings that differ from another contender's only in
	// how they retry, which an uncontended workload cannot show.
	contendedOnly bool
	open          func(at endpoint, w workload) (client, error)
}

// An endpoint is where clients reach a store.
type endpoint struct {
	addr, url string
	pid       int // of the server
}

// endpointOf leaves addr and pid zero for a store without a server.
func endpointOf(server *testserver.Store) endpoint {
	if len(server.Nodes) == 0 {
		return endpoint{url: server.URL()}
	}
	return endpoint{addr: server.Addrs[0], url: server.URL(), pid: server.Nodes[0].PID()}
}

// A workload is a number of goroutines that lock and unlock without a pause.
type workload struct {
	name, about string
	clients     int
	goroutines  int           // in all, spread over the clients
	contended   bool          // all use one name, instead of one each
	work        time.Duration // under the lock
	delay       time.Duration // added to each round trip
	stretch     int           // how many times longer than others a run must be, if at all
	warm        func() bool   // if set, the measurement waits for it
}

func (w workload) perClient() int { return (w.goroutines + w.clients - 1) / w.clients }

// A sample is the outcome of one run.
type sample struct {
	cycles        float64 // a second
	p50, p99, max time.Duration
	fairness      float64       // Jain's index of the goroutines' cycles
	requests      float64       // a cycle
	serverCPU     time.Duration // a cycle
	clientCPU     time.Duration // a cycle
	failures      int
	failure       error // one of them
}

var errOverlap = errors.New("two goroutines held one name")

// drainLimit is how long a run waits for goroutines that ignore its context
// before it closes their clients.
const drainLimit = 5 * time.Second

// warmLimit is how long a run waits for its workload to be warm.
const warmLimit = 30 * time.Second

// A window is the measured time of a run.
type window struct{ from, to time.Time }

// A run is the state that the goroutines of one measurement share.
type run struct {
	workload
	window  atomic.Pointer[window] // lies far ahead during the warm-up
	inside  atomic.Int32
	overlap atomic.Bool
}

// A worker is one goroutine's record.
type worker struct {
	waits    []time.Duration
	cycles   int
	failures int
	failure  error
}

// measure runs one contender once, on new clients and new names.
func measure(c contender, at endpoint, w workload, length time.Duration) (sample, error) {
	var clients []client
	closeAll := sync.OnceFunc(func() {
		for _, cl := range clients {
			cl.close()
		}
	})
	defer closeAll()
	for range w.clients {
		cl, err := c.open(at, w)
		if err != nil {
			return sample{}, err
		}
		clients = append(clients, cl)
	}
	runtime.GC()

	r := &run{workload: w}
	never := time.Now().Add(24 * time.Hour)
	r.window.Store(&window{never, never})
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	workers := make([]worker, w.goroutines)
	prefix := rand.Text()[:8]
	var wg sync.WaitGroup
	for i := range workers {
		name := prefix
		if !w.contended {
			name = fmt.Sprintf("%s-%d", prefix, i)
		}
		wg.Go(func() { workers[i] = r.loop(ctx, clients[i%w.clients], name) })
	}
	warm := w.warm == nil || within(warmLimit, w.warm)
	length *= time.Duration(max(w.stretch, 1))
	from := time.Now().Add(length / 4)
	r.window.Store(&window{from, from.Add(length)})
	time.Sleep(time.Until(from))
	before := readMeters(at)
	began, own := time.Now(), ownCPU() // reading the meters takes a good deal of it
	time.Sleep(time.Until(from.Add(length)))
	cores := (ownCPU() - own).Seconds() / time.Since(began).Seconds()
	used := readMeters(at).since(before)

	cancel()
	defer time.AfterFunc(drainLimit, closeAll).Stop()
	wg.Wait()
	if r.overlap.Load() {
		return sample{}, errOverlap
	}
	if !warm {
		return sample{}, fmt.Errorf("not ready to be measured after %v", warmLimit)
	}
	s := summarise(workers, used, length)
	if s.cycles > 0 {
		s.clientCPU = time.Duration(cores / s.cycles * float64(time.Second))
	}
	return s, nil
}

// within polls done, and reports whether it became true in time.
func within(limit time.Duration, done func() bool) bool {
	for end := time.Now().Add(limit); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// loop gives the locks a context that can be cancelled, as a request's can.
func (r *run) loop(ctx context.Context, cl client, name string) (w worker) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for asked := time.Now(); asked.Before(r.window.Load().to); asked = time.Now() {
		unlock, err := cl.lock(ctx, name)
		got := time.Now()
		if err == nil {
			if r.contended {
				r.occupy()
			}
			err = unlock()
		}
		switch measured := r.window.Load(); {
		case got.After(measured.to):
			// A starved goroutine counts too, with the wait that it has had so far.
			w.waits = append(w.waits, measured.to.Sub(asked))
		case err != nil && ctx.Err() == nil:
			w.failures, w.failure = w.failures+1, err
		case got.After(measured.from):
			w.waits = append(w.waits, got.Sub(asked))
			w.cycles++
		}
	}
	return w
}

// occupy does the work, and yields even if there is none, so that a second holder has
// a chance to show.
func (r *run) occupy() {
	// Once the run is over its context ends, and some peers' holds with it.
	if r.inside.Add(1) != 1 && time.Now().Before(r.window.Load().to) {
		r.overlap.Store(true)
	}
	time.Sleep(r.work)
	runtime.Gosched()
	r.inside.Add(-1)
}

func summarise(workers []worker, used meters, length time.Duration) sample {
	var s sample
	var waits []time.Duration
	var cycles, squares float64
	for _, w := range workers {
		waits = append(waits, w.waits...)
		cycles += float64(w.cycles)
		squares += float64(w.cycles) * float64(w.cycles)
		if w.failures > 0 {
			s.failures, s.failure = s.failures+w.failures, w.failure
		}
	}
	s.p50, s.p99, s.max = quantile(waits, 0.5), quantile(waits, 0.99), quantile(waits, 1)
	if cycles > 0 {
		s.cycles = cycles / length.Seconds()
		s.fairness = cycles * cycles / (float64(len(workers)) * squares)
		s.requests = float64(used.requests) / cycles
		s.serverCPU = time.Duration(float64(used.serverCPU) / cycles)
	}
	return s
}

// quantile sorts values, and returns the one nearest to rank q, from 0 to 1.
func quantile[T float64 | time.Duration](values []T, q float64) T {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[int(q*float64(len(values)-1)+0.5)]
}
