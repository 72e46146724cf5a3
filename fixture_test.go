package baton_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/store/memstore"
)

const ttl = 10 * time.Second // the default

var errNetwork = errors.New("connection reset")

// A fixture is a store and two Lockers in a synctest bubble. The requests of
// locker pass through a link that a test can disturb, and those of rival do not.
type fixture struct {
	*testing.T
	ctx           context.Context
	store         *memstore.Store
	link          *link
	locker, rival *baton.Locker
	began         time.Time
}

func run(t *testing.T, test func(f *fixture), defaults ...baton.Option) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, ctx: t.Context(), store: memstore.New(), began: time.Now()}
		f.link = &link{Driver: f.store, calls: map[string]int{}}
		f.locker = f.open(f.link, defaults...)
		f.rival = f.open(f.store, baton.Owner("rival"))
		t.Cleanup(func() { time.Sleep(time.Minute) }) // requests that a test left hanging
		test(f)
		_, _ = f.locker.Close(), f.rival.Close()
	})
}

func (f *fixture) open(d driver.Driver, defaults ...baton.Option) *baton.Locker {
	l, err := baton.New(d, defaults...)
	f.ok(err)
	f.Cleanup(func() { f.ok(l.Close()) })
	return l
}

func (f *fixture) hold(l *baton.Locker, name string, opts ...baton.Option) *baton.Lock {
	f.Helper()
	lock, err := l.Lock(f.ctx, name, opts...)
	f.ok(err)
	return lock
}

// later runs Lock in the background, and returns once it is waiting.
func (f *fixture) later(l *baton.Locker, name string, opts ...baton.Option) <-chan *baton.Lock {
	granted := make(chan *baton.Lock, 1)
	go func() {
		if lock, err := l.Lock(f.ctx, name, opts...); err == nil {
			granted <- lock
		}
	}()
	synctest.Wait()
	return granted
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// is checks that err matches each of want, and none of the other errors that a
// caller may test for.
func (f *fixture) is(err error, want ...error) {
	f.Helper()
	others := map[error]bool{
		baton.ErrBusy: true, baton.ErrLost: true, baton.ErrUnavailable: true, baton.ErrClosed: true,
		context.Canceled: true, context.DeadlineExceeded: true,
	}
	for _, target := range want {
		if delete(others, target); !errors.Is(err, target) {
			f.Fatalf("error %v does not match %q", err, target)
		}
	}
	for target := range others {
		if errors.Is(err, target) {
			f.Fatalf("error %v matches %q", err, target)
		}
	}
}

// at checks the time since the test began.
func (f *fixture) at(want time.Duration) {
	f.Helper()
	if got := time.Since(f.began); got != want {
		f.Fatalf("it is %v, want %v", got, want)
	}
}

// queued checks how many claims the store has once everything has settled.
func (f *fixture) queued(want int) []baton.Claim {
	f.Helper()
	synctest.Wait()
	claims, err := f.rival.List(f.ctx, "")
	if f.ok(err); len(claims) != want {
		f.Fatalf("the store has %+v, want %d claims", claims, want)
	}
	return claims
}

// A fault stands between the core and the store for the nth call of one kind.
type fault func(ctx context.Context, n int, send func() error) error

// A link passes requests to a real store, through faults.
type link struct {
	driver.Driver

	mu     sync.Mutex
	calls  map[string]int
	faults map[string]fault
	claim  func(*driver.Claim)  // edits requests
	status func(*driver.Status) // edits replies
}

func (l *link) on(call string, f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.faults == nil {
		l.faults = map[string]fault{}
	}
	l.faults[call] = f
}

func (l *link) count(call string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls[call]
}

func (l *link) pass(ctx context.Context, call string, send func() error) error {
	l.mu.Lock()
	l.calls[call]++
	n, f := l.calls[call], l.faults[call]
	l.mu.Unlock()
	if f == nil {
		return send()
	}
	return f(ctx, n, send)
}

func (l *link) ask(ctx context.Context, call string, c driver.Claim, to func(context.Context, driver.Claim) (driver.Status, error)) (st driver.Status, err error) {
	if l.claim != nil {
		l.claim(&c)
	}
	err = l.pass(ctx, call, func() (err error) {
		st, err = to(ctx, c)
		return err
	})
	if l.status != nil {
		l.status(&st)
	}
	return st, err
}

func (l *link) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return l.ask(ctx, "Enqueue", c, l.Driver.Enqueue)
}

func (l *link) Renew(ctx context.Context, c driver.Claim) (driver.Status, error) {
	return l.ask(ctx, "Renew", c, l.Driver.Renew)
}

func (l *link) Release(ctx context.Context, r driver.Release) error {
	return l.pass(ctx, "Release", func() error { return l.Driver.Release(ctx, r) })
}

func reset(context.Context, int, func() error) error { return errNetwork }

func swallow(ctx context.Context, _ int, _ func() error) error {
	<-ctx.Done()
	return ctx.Err()
}

func loseReply(_ context.Context, _ int, send func() error) error {
	_ = send()
	return errNetwork
}

func slowReply(d time.Duration) fault {
	return func(_ context.Context, _ int, send func() error) error {
		defer time.Sleep(d)
		return send()
	}
}

func slowRequest(d time.Duration) fault {
	return func(_ context.Context, _ int, send func() error) error {
		time.Sleep(d)
		return send()
	}
}

func once(f fault) fault {
	return func(ctx context.Context, n int, send func() error) error {
		if n == 1 {
			return f(ctx, n, send)
		}
		return send()
	}
}
