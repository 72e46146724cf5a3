package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	_ "github.com/baton/baton/store/all"
)

const (
	workerEnv = "BATON_CHAOS_WORKER"
	// actors is how many goroutines of a worker compete for locks.
	actors = 3
)

// A job tells a worker process what to do.
type job struct {
	Worker    string // unique to the process
	Seed      uint64
	Store     string
	Registers string
	Lease     time.Duration
	Names     int
	Bug       string // a key of bugs, or empty
	Steady    bool   // only short holds, and many names that are used once
}

// An order is one line to a worker.
type order struct {
	Linger  time.Duration // end no hold before this reading of now
	Measure bool          // report usage
	Drain   bool          // finish, take each name once more, and stay connected
}

type usage struct{ Goroutines, Heap int }

// TestMain lets the test binary stand in for a worker.
func TestMain(m *testing.M) {
	text := os.Getenv(workerEnv)
	if text == "" {
		os.Exit(m.Run())
	}
	w := &worker{out: json.NewEncoder(os.Stdout)}
	if err := json.Unmarshal([]byte(text), &w.job); err != nil {
		panic(err)
	}
	w.connect()
	w.serve()
}

// A worker is the program under test.
type worker struct {
	job
	locker   *baton.Locker
	linger   atomic.Int64
	draining atomic.Bool
	ids      atomic.Int64

	mu  sync.Mutex
	out *json.Encoder
}

func (w *worker) tell(r report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.out.Encode(r); err != nil {
		panic(err)
	}
}

func (w *worker) newID() string { return fmt.Sprint(w.Worker, "-", w.ids.Add(1)) }

// connect keeps trying, since the store may be down.
func (w *worker) connect() {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil)).With("worker", w.Worker)
	for ; w.locker == nil; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		d, err := driver.Open(ctx, w.Store)
		cancel()
		if err != nil {
			log.Warn("open failed", "error", err)
			continue
		}
		opts := []baton.Option{baton.TTL(w.Lease), baton.Owner(w.Worker), baton.Logger(log)}
		if plant := bugs[w.Bug]; plant != nil {
			var more []baton.Option
			d, more = plant(d, w.Lease)
			opts = append(opts, more...)
		}
		if w.locker, err = baton.New(d, opts...); err != nil {
			panic(err)
		}
	}
}

// serve runs until its input ends.
func (w *worker) serve() {
	var running sync.WaitGroup
	for i := range actors {
		a := &actor{worker: w, name: fmt.Sprint(w.Worker, "/", i), rand: rand.New(rand.NewPCG(w.Seed, uint64(i)))}
		running.Go(a.run)
	}
	w.tell(report{Ready: true})
	for in := json.NewDecoder(os.Stdin); ; {
		var o order
		switch err := in.Decode(&o); {
		case err != nil:
			return
		case o.Measure:
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			w.tell(report{Usage: &usage{runtime.NumGoroutine(), int(stats.HeapAlloc)}})
		case o.Drain:
			w.draining.Store(true)
			running.Wait()
			w.tell(report{Drained: true})
		default:
			w.linger.Store(int64(o.Linger))
		}
	}
}

// An actor takes one lock after another.
type actor struct {
	*worker
	name string
	rand *rand.Rand
}

func lockName(i int) string { return fmt.Sprintf("n%02d", i) }

func (a *actor) run() {
	for !a.draining.Load() {
		a.step()
		time.Sleep(a.upTo(40 * time.Millisecond))
	}
	for i := range a.Names {
		a.expect(a.take(context.Background(), "exclusive", []string{lockName(i)}, nil), baton.ErrLost)
	}
}

func (a *actor) upTo(d time.Duration) time.Duration { return time.Duration(a.rand.Int64N(int64(d))) }

// step makes one random call. A quarter of them wait without limit.
func (a *actor) step() {
	ctx, excused := context.Background(), []error{baton.ErrLost}
	var opts []baton.Option
	switch a.rand.IntN(8) {
	case 0:
		opts, excused = append(opts, baton.Wait(0)), append(excused, baton.ErrBusy, baton.ErrUnavailable)
	case 1, 2:
		opts, excused = append(opts, baton.Wait(a.upTo(2*time.Second))), append(excused, baton.ErrBusy, baton.ErrUnavailable)
	case 3, 4, 5:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.upTo(time.Millisecond<<a.rand.IntN(12)))
		defer cancel()
		excused = append(excused, context.DeadlineExceeded)
	}

	first := a.rand.IntN(a.Names)
	names, mode := []string{lockName(first)}, "exclusive"
	var inner func(context.Context) error
	features := a.locker.Driver().Features()
	switch n := a.rand.IntN(10); {
	case n < 2 && features.Shared:
		mode, opts = "shared", append(opts, baton.Shared())
	case n < 4 && features.Counted:
		mode, opts = "counted", append(opts, baton.Limit(limit))
	case n == 4:
		names = append(names, lockName((first+1)%a.Names))
	case n == 5:
		inner = func(ctx context.Context) error { return a.nest(ctx, first, opts) }
	case n < 8 && a.Steady:
		names = []string{a.newID()}
	}
	a.expect(a.take(ctx, mode, names, inner, opts...), excused...)
}

// nest re-enters a hold, and takes the next name inside it. Names rise, so it
// cannot deadlock.
func (a *actor) nest(ctx context.Context, held int, opts []baton.Option) error {
	name := lockName(held)
	outer := baton.Held(ctx, name)
	return a.locker.Do(ctx, name, func(ctx context.Context) error {
		if token := baton.Held(ctx, name).Token(); token != outer.Token() {
			return fmt.Errorf("re-entry changed token %d to %d", outer.Token(), token)
		}
		if held+1 == a.Names {
			return nil
		}
		err := a.take(ctx, "exclusive", []string{lockName(held + 1)}, nil, opts...)
		if outer.Err() != nil && errors.Is(err, context.Canceled) {
			return outer.Err()
		}
		return err
	})
}

func (a *actor) expect(err error, excused ...error) {
	for _, e := range excused {
		if errors.Is(err, e) {
			return
		}
	}
	if err != nil {
		a.tell(report{Surprise: fmt.Sprintf("%s: %v", a.name, err)})
	}
}

// take holds the names for a while, and reports for how long it believed so.
func (a *actor) take(ctx context.Context, mode string, names []string, inner func(context.Context) error, opts ...baton.Option) error {
	return a.locker.DoAll(ctx, names, func(ctx context.Context) error {
		for _, name := range names {
			defer a.watch(baton.Held(ctx, name), name, mode)()
		}
		lock := baton.Held(ctx, names[0])
		if mode == "exclusive" {
			defer a.increment(lock, names[0])()
		}
		a.work(lock)
		if inner != nil {
			return inner(ctx)
		}
		return nil
	}, opts...)
}

func (a *actor) work(lock *baton.Lock) {
	length := a.upTo(20 * time.Millisecond)
	if a.rand.IntN(40) == 0 && !a.Steady && !a.draining.Load() {
		length = a.upTo(2 * time.Second)
	}
	for end := now() + length; lock.Err() == nil; {
		rest := max(end, time.Duration(a.linger.Load())) - now()
		if rest <= 0 {
			return
		}
		time.Sleep(min(rest, 50*time.Millisecond))
	}
}

// watch reports a hold again and again until stop, since the worker may be
// killed at any moment.
func (a *actor) watch(lock *baton.Lock, name, mode string) (stop func()) {
	h := hold{span: span{From: now()}, ID: a.newID(), Actor: a.name, Name: name, Mode: mode, Token: lock.Token()}
	look := func() {
		at := now()
		if h.Lost = lock.Err() != nil; !h.Lost {
			h.To = at
		}
		if h.To > 0 {
			a.tell(report{Hold: &h})
		}
	}
	look()
	quit := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for !h.Lost {
			select {
			case <-time.After(25 * time.Millisecond):
				look()
			case <-quit:
				look()
				return
			}
		}
	})
	return func() {
		close(quit)
		watching.Wait()
	}
}

// increment reads the register, and write writes it, also if the lock is lost by
// then: only the token protects it.
func (a *actor) increment(lock *baton.Lock, name string) (write func()) {
	op := increment{span: span{From: now()}, ID: a.newID(), Actor: a.name, Name: name, Token: lock.Token(), Outcome: unknown}
	var ok bool
	op.Read, ok = access(a.Registers, name, op.Token, "")
	return func() {
		if ok {
			a.tell(report{Increment: &op})
			_, ok = access(a.Registers, name, op.Token, strconv.Itoa(op.Read+1))
		}
		switch op.To = now(); {
		case ok:
			op.Outcome = accepted
		case lock.Err() != nil:
			op.Outcome = refused
		default:
			op.Outcome = refusedInHold
		}
		a.tell(report{Increment: &op})
	}
}
