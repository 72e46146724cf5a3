package gocronbaton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/store/memstore"
)

// A wrongClock runs at the right speed, but is ahead by a fixed time.
type wrongClock struct {
	clockwork.Clock
	ahead time.Duration
}

func (c wrongClock) Now() time.Time { return time.Now().Add(c.ahead) }

// onClock gives a Locker the host's wrong clock.
type onClock struct {
	*Locker
	clock wrongClock
}

func (l onClock) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	return l.lockAt(ctx, job, l.clock.Now())
}

// A fleet's hosts run a job each minute. Its time begins at midnight.
type fleet struct {
	t      *testing.T
	store  *memstore.Store
	driver driver.Driver // in place of store, if it is set
	work   time.Duration

	mu      sync.Mutex
	minutes []int // of the runs, by their hosts' clocks
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (f *fleet) locker() *baton.Locker {
	locker := must(baton.New(cmp.Or(f.driver, driver.Driver(f.store))))
	f.t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func (f *fleet) host(clock wrongClock, opt gocron.SchedulerOption) (stop func()) {
	_, stop = f.schedule(clock, opt)
	return stop
}

func (f *fleet) schedule(clock wrongClock, opt gocron.SchedulerOption, jobOpts ...gocron.JobOption) (job gocron.Job, stop func()) {
	scheduler := must(gocron.NewScheduler(opt, gocron.WithClock(clock), gocron.WithLocation(time.UTC), gocron.WithStopTimeout(time.Hour)))
	job = must(scheduler.NewJob(gocron.CronJob("* * * * *", false), gocron.NewTask(func() {
		f.mu.Lock()
		f.minutes = append(f.minutes, clock.Now().UTC().Minute())
		f.mu.Unlock()
		time.Sleep(f.work)
	}), append(jobOpts, gocron.WithName("report"))...))
	scheduler.Start()
	stop = sync.OnceFunc(func() { _ = scheduler.Shutdown() })
	f.t.Cleanup(stop)
	return job, stop
}

func (f *fleet) lockingHost(ahead time.Duration) (stop func()) {
	clock := wrongClock{clockwork.NewRealClock(), ahead}
	return f.host(clock, gocron.WithDistributedLocker(onClock{must(NewLocker(f.locker(), time.Minute, 3*time.Minute)), clock}))
}

func (f *fleet) electedHost(ahead time.Duration) (stop func()) {
	elector := must(NewElector(f.locker(), "cron", 30*time.Second))
	ctx, resign := context.WithCancel(f.t.Context())
	go func() {
		if err := elector.Run(ctx); err != nil {
			f.t.Error(err)
		}
	}()
	shutDown := f.host(wrongClock{clockwork.NewRealClock(), ahead}, gocron.WithDistributedElector(elector))
	synctest.Wait()
	return func() { shutDown(); resign() }
}

func (f *fleet) want(minutes string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got := fmt.Sprint(slices.Sorted(slices.Values(f.minutes))); got != minutes {
		f.t.Errorf("the job ran at minutes %s, want %s", got, minutes)
	}
}

func TestLockerRunsEachTickOnceWhateverTheClocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: memstore.New()}
		stopFirst := f.lockingHost(170 * time.Second)
		f.lockingHost(45 * time.Second)
		f.lockingHost(0)
		time.Sleep(200 * time.Second)
		stopFirst()
		time.Sleep(290 * time.Second)
		f.want("[1 2 3 4 5 6 7 8]")
	})
}

func TestLockerSkipsATickWhileTheLastRunGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: memstore.New(), work: 70 * time.Second}
		f.lockingHost(20 * time.Second)
		f.lockingHost(0)
		time.Sleep(330 * time.Second)
		f.want("[1 3 5]")
	})
}

func TestLockerKnowsATickThatFiresEarlyOrLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: memstore.New()}
		locker := must(NewLocker(f.locker(), time.Minute, 30*time.Second))
		if err := must(locker.Lock(t.Context(), "report")).Unlock(t.Context()); err != nil {
			t.Fatal(err)
		}
		for _, off := range []time.Duration{-10 * time.Millisecond, 50 * time.Second} {
			if _, err := locker.lockAt(t.Context(), "report", time.Now().Add(off)); !errors.Is(err, baton.ErrBusy) {
				t.Errorf("%v off the tick: got %v", off, err)
			}
		}
		must(locker.Lock(t.Context(), "another job"))
	})
}

func TestAKilledHostsSlotStaysTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: memstore.New()}
		killed, tick := f.locker(), time.Now()
		must(must(NewLocker(killed, time.Minute, 3*time.Minute)).Lock(t.Context(), "report"))
		_ = killed.Close() // it releases nothing
		time.Sleep(3 * time.Minute)
		late := must(NewLocker(f.locker(), time.Minute, 3*time.Minute))
		if _, err := late.lockAt(t.Context(), "report", tick); !errors.Is(err, baton.ErrBusy) {
			t.Fatalf("the same tick gave %v", err)
		}
		must(late.lockAt(t.Context(), "report", tick.Add(time.Minute)))
	})
}

func TestRunNowRunsInAUsedSlotOrSaysWhyNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: memstore.New(), work: 5 * time.Second}
		locker, refused := must(NewLocker(f.locker(), time.Minute, 0)), make(chan error, 2)
		job, _ := f.schedule(wrongClock{clockwork.NewRealClock(), 0}, gocron.WithDistributedLocker(locker),
			gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { refused <- err })))
		time.Sleep(70 * time.Second)
		if err := job.RunNow(); err != nil {
			t.Fatal(err)
		}
		if err := <-refused; !errors.Is(err, ErrSlotTaken) || !errors.Is(err, baton.ErrBusy) {
			t.Errorf("gocron's own RunNow: the listener got %v", err)
		}
		if err := locker.RunNow(t.Context(), job); err != nil {
			t.Errorf("in a used slot: %v", err)
		}
		if err := locker.RunNow(t.Context(), job); !errors.Is(err, baton.ErrBusy) || errors.Is(err, ErrSlotTaken) {
			t.Errorf("beside a run: %v", err)
		}
		time.Sleep(time.Minute)
		f.want("[1 1 2]")
	})
}

func TestRunNowLeavesTheSlotToItsTick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: memstore.New()}
		locker := must(NewLocker(f.locker(), time.Hour, 0))
		job, _ := f.schedule(wrongClock{clockwork.NewRealClock(), 0}, gocron.WithDistributedLocker(locker))
		if err := locker.RunNow(t.Context(), job); err != nil {
			t.Fatal(err)
		}
		time.Sleep(70 * time.Second)
		f.want("[0 1]")

		// A request that was given up is not left for a tick to take.
		other := must(NewLocker(f.locker(), time.Hour, 0))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := other.RunNow(ctx, job); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with another Locker's job: %v", err)
		}
		if _, err := other.Lock(t.Context(), "report"); !errors.Is(err, ErrSlotTaken) {
			t.Errorf("the next tick: %v", err)
		}
	})
}

// A hoard is a store that keeps something for each name, as S3 does.
type hoard struct {
	*memstore.Store
	mu    sync.Mutex
	names map[string]bool
}

func (h *hoard) Features() driver.Features {
	features := h.Store.Features()
	features.KeepsNames = true
	return features
}

func (h *hoard) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	h.mu.Lock()
	h.names[c.Name] = true
	h.mu.Unlock()
	return h.Store.Enqueue(ctx, c)
}

func TestNamesAreReusedInAStoreThatKeepsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &hoard{Store: memstore.New(), names: map[string]bool{}}
		f := &fleet{t: t, store: memstore.New(), driver: struct{ driver.Driver }{store}}
		stopFirst := f.lockingHost(170 * time.Second)
		f.lockingHost(0)
		time.Sleep(20 * time.Minute)
		stopFirst()
		time.Sleep(20 * time.Minute) // the slowest clock takes the slots, and the fastest follows it
		f.lockingHost(170 * time.Second)
		time.Sleep(15*time.Minute + 30*time.Second)
		var minutes []int
		for minute := range 58 {
			minutes = append(minutes, minute+1)
		}
		f.want(fmt.Sprint(minutes))
		store.mu.Lock()
		defer store.mu.Unlock()
		if len(store.names) > 10 {
			t.Errorf("%d names were used", len(store.names))
		}
	})
}

func TestElectorRepeatsNoTickWhenASlowerClockTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: memstore.New()}
		stopLeader := f.electedHost(20 * time.Second)
		f.electedHost(0)
		time.Sleep(105 * time.Second) // the leader has run minute 2, and the other has yet to reach it
		stopLeader()
		time.Sleep(140 * time.Second)
		f.want("[1 2 3 4]")

		f.store.SetOutage(true)
		time.Sleep(time.Minute)
		f.store.SetOutage(false)
		time.Sleep(time.Minute)
		f.want("[1 2 3 4 6]")
	})
}

func TestBadArguments(t *testing.T) {
	locker := (&fleet{t: t, store: memstore.New()}).locker()
	second := func(_ any, err error) error { return err }
	for i, err := range []error{
		second(NewLocker(nil, time.Minute, 0)), second(NewLocker(locker, 0, 0)), second(NewLocker(locker, time.Minute, -1)),
		second(NewLocker(locker, maxKeep, 1)), second(NewElector(nil, "cron", 0)), second(NewElector(locker, "cron", -1)),
		must(NewElector(locker, "", 0)).Run(t.Context()),
	} {
		if !errors.Is(err, baton.ErrInvalid) {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}
