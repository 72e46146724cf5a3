package baton_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

// A warningLog keeps what is logged at the level of a warning.
type warningLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *warningLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *warningLog) option() baton.Option {
	return baton.Logger(slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelWarn})))
}

func (l *warningLog) read() []string {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines
}

func TestALongWaitIsLoggedOnceAndItsErrorNamesTheHolder(t *testing.T) {
	var log warningLog
	run(t, func(f *fixture) {
		f.hold(f.rival, "x")
		ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
		defer cancel()
		_, err := f.locker.Lock(ctx, "x")
		if f.is(err, context.DeadlineExceeded); !strings.Contains(err.Error(), "held by rival") {
			f.Error(err)
		}
		if lines := log.read(); len(lines) != 1 || !strings.Contains(lines[0], "lock=x") || !strings.Contains(lines[0], "holder=rival") {
			f.Errorf("the log is %q", lines)
		}
	}, log.option())
}

func TestALongWaitIsLoggedWithAHolderThatTheAnswersDoNotName(t *testing.T) {
	var log warningLog
	run(t, func(f *fixture) {
		f.link.status = func(st *driver.Status) { st.Holder = "" }
		f.hold(f.rival, "x")
		_, err := f.locker.Lock(f.ctx, "x", baton.Wait(ttl))
		if f.is(err, baton.ErrBusy); len(log.read()) != 1 || !strings.Contains(log.read()[0], "holder=rival") {
			f.Errorf("the log is %q", log.read())
		}
	}, log.option())
}

func TestALongWaitsErrorNamesTheLatestHolderThoughTheAnswersDoNot(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.status = func(st *driver.Status) { st.Holder = "" }
		first := f.hold(f.rival, "x")
		go func() {
			_ = f.rival.Do(f.ctx, "x", func(context.Context) error {
				time.Sleep(time.Minute)
				return nil
			}, baton.Owner("second"))
		}()
		f.queued(2)
		time.AfterFunc(30*time.Second, func() { f.ok(first.Unlock(f.ctx)) })
		_, err := f.locker.Lock(f.ctx, "x", baton.Wait(time.Minute))
		if f.is(err, baton.ErrBusy); !strings.Contains(err.Error(), "held by second") {
			f.Error(err)
		}
		time.Sleep(time.Minute)
	})
}

func TestAStandbyLeaderDoesNotWarn(t *testing.T) {
	var log warningLog
	run(t, func(f *fixture) {
		f.hold(f.rival, "x")
		ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
		defer cancel()
		f.is(f.locker.Lead(ctx, "x", func(context.Context) error { return nil }), context.DeadlineExceeded)
		if lines := log.read(); len(lines) > 0 {
			f.Errorf("the log is %q", lines)
		}
	}, log.option())
}

func TestAnOutageIsAFewWarningsHoweverManyWait(t *testing.T) {
	var log warningLog
	run(t, func(f *fixture) {
		f.link.on("Enqueue", func(context.Context, int, func() error) error { return errNetwork })
		for range 20 {
			f.later(f.locker, "x")
		}
		time.Sleep(12 * time.Second)
		if lines := log.read(); len(lines) != 3 || !strings.Contains(lines[0], errNetwork.Error()) {
			f.Errorf("%d warnings, and the first is %q", len(lines), lines[:min(1, len(lines))])
		}
	}, log.option())
}

func TestDoReportsAReentryThatWasLeftLocked(t *testing.T) {
	run(t, func(f *fixture) {
		var inner *baton.Lock
		err := f.locker.Do(f.ctx, "x", func(ctx context.Context) (err error) {
			inner, err = f.locker.Lock(ctx, "x")
			return err
		})
		if f.is(err); err == nil || !strings.Contains(err.Error(), "did not call Unlock") {
			f.Fatalf("Do = %v", err)
		}
		f.queued(1)
		f.ok(inner.Unlock(f.ctx))
		f.queued(0)
	})
}
