package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	_ "github.com/baton/baton/store/all" // the job can name any store
)

// actors is how many goroutines of a worker take one lock after another.
const actors = 2

// A Bug wraps a worker's real driver.
type Bug func(d driver.Driver, ttl time.Duration) (driver.Driver, []baton.Option)

// Main does the job in the environment until the input ends.
func Main(bugs map[string]Bug) {
	w := &worker{out: json.NewEncoder(os.Stdout), hurry: make(chan struct{}, actors), grants: grants{atWork: map[grant]bool{}}}
	if err := json.Unmarshal([]byte(os.Getenv(JobEnv)), &w.Job); err != nil {
		panic(err)
	}
	w.setQuiet(false)
	w.tell(Report{Ready: true})
	in := json.NewDecoder(os.Stdin)
	for o := new(Order); !o.Begin; { // what comes before was meant for the worker before
		if in.Decode(o) != nil {
			return
		}
	}
	w.connect(bugs[w.Bug])
	if w.Lease > Wait {
		go w.breakAbandoned()
	}
	w.serve(in)
}

type worker struct {
	Job
	locker   *baton.Locker
	linger   atomic.Int64
	hurry    chan struct{} // ends an actor's rest
	draining atomic.Bool
	ids      atomic.Uint64
	grants   grants
	unsent   sync.Map // the owners of timed calls that have not reached the driver

	mu  sync.Mutex
	out *json.Encoder

	quiet   sync.Mutex
	calls   context.Context // ended while the worker is quiet
	silence context.CancelFunc
}

func (w *worker) tell(r Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.out.Encode(r); err != nil {
		panic(err)
	}
}

func (w *worker) newID() string { return fmt.Sprint(w.Worker, "-", w.ids.Add(1)) }

// connect keeps trying, since the store may be down.
func (w *worker) connect(bug Bug) {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{ReplaceAttr: onSharedClock})).With("worker", w.Worker)
	for ; w.locker == nil; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		d, err := driver.Open(ctx, w.Store)
		cancel()
		if err != nil {
			log.Warn("open failed", "error", err)
			continue
		}
		d = w.tapped(d)
		opts := []baton.Option{baton.TTL(w.Lease), baton.Owner(w.Worker), baton.Logger(log)}
		if bug != nil {
			var more []baton.Option
			d, more = bug(d, w.Lease)
			opts = append(opts, more...)
		}
		if w.locker, err = baton.New(d, opts...); err != nil {
			panic(err)
		}
	}
}

// onSharedClock gives the log the same times as the history.
func onSharedClock(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		a.Value = slog.StringValue(fmt.Sprintf("%.3f", Now().Seconds()))
	}
	return a
}

func (w *worker) serve(in *json.Decoder) {
	var running sync.WaitGroup
	w.askForAll(w.waits(), &running)
	for i := range uint64(actors) {
		running.Go(w.newActor(fmt.Sprint(w.Worker, "/", i), i).run)
	}
	w.tell(Report{Ready: true})
	for {
		var o Order
		switch err := in.Decode(&o); {
		case err != nil:
			return
		case o.Attach != nil:
			running.Go(func() { w.newActor(w.Worker+"/attached", w.ids.Add(1)).attach(*o.Attach) })
		case o.Probe:
			running.Go(w.probe)
		case o.Measure:
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			w.tell(Report{Usage: &Usage{runtime.NumGoroutine(), int(stats.HeapAlloc)}})
		case o.Drain != nil:
			w.draining.Store(true)
			running.Wait()
			last := w.newActor(w.Worker+"/last", 0)
			for _, name := range o.Drain {
				w.expect(last.take(context.Background(), "exclusive", []string{name}, nil), baton.ErrLost)
			}
			w.tell(Report{Drained: true})
		default:
			w.setQuiet(o.Quiet)
			w.lingerUntil(o.Linger)
			if o.Quiet {
				w.askForAll(context.Background(), &running, baton.Wait(Settling))
			}
		}
	}
}

func (w *worker) newActor(name string, seed uint64) *actor {
	return &actor{worker: w, name: name, rand: rand.New(rand.NewPCG(w.Seed, seed))}
}

// askForAll waits for each name on a goroutine of its own.
func (w *worker) askForAll(ctx context.Context, running *sync.WaitGroup, opts ...baton.Option) {
	for i := range w.Names {
		a := w.newActor(w.Worker+"/all", w.ids.Add(1))
		running.Go(func() {
			err := a.take(ctx, "exclusive", []string{LockName(i)}, nil, opts...)
			a.expect(err, baton.ErrLost, baton.ErrBusy, baton.ErrUnavailable, ctx.Err())
		})
	}
}

// setQuiet ends the actors' waits and keeps them from new ones, since any request
// could reveal a loss to the store before a new process asks.
func (w *worker) setQuiet(on bool) {
	w.quiet.Lock()
	defer w.quiet.Unlock()
	if on {
		w.silence()
	} else if w.calls == nil || w.calls.Err() != nil {
		w.calls, w.silence = context.WithCancel(context.Background())
	}
}

// waits returns the context for a call.
func (w *worker) waits() context.Context {
	w.quiet.Lock()
	defer w.quiet.Unlock()
	return w.calls
}

func (w *worker) lingerUntil(end time.Duration) {
	w.linger.Store(int64(end))
	for range actors {
		select {
		case w.hurry <- struct{}{}:
		default:
		}
	}
}

// probe takes names that only this host uses, so that nothing delays it but the
// store, and what earlier probes left there, which lapses within the wait.
func (w *worker) probe() {
	for served := false; !served; time.Sleep(50 * time.Millisecond) {
		w.expect(w.locker.DoAll(context.Background(), w.ProbeNames(w.Host), func(context.Context) error {
			served = true
			w.tell(Report{Served: &Moment{Host: w.Host, At: Now()}})
			return nil
		}, baton.TTL(min(w.Lease, Wait))), baton.ErrLost)
	}
}

func (w *worker) expect(err error, excused ...error) {
	for _, e := range excused {
		if errors.Is(err, e) {
			return
		}
	}
	if err != nil {
		w.tell(Report{Surprise: &Moment{w.Host, Now(), err.Error()}})
	}
}
