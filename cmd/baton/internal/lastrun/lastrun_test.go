package lastrun

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/memstore"
)

const (
	hour = time.Hour
	day  = 24 * hour
)

func TestSkips(t *testing.T) {
	night := time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)
	took := func(d time.Duration) Record { return Record{Success: Span{night, night.Add(d)}} }
	for name, c := range map[string]struct {
		record       Record
		later, every time.Duration
		skips        bool
	}{
		"nothing is known":           {Record{}, 0, day, false},
		"only a failure is known":    {Record{Last: Run{Span{night, night}, "a", 1}}, 0, day, false},
		"the same night":             {took(0), time.Minute, day, true},
		"the next night":             {took(time.Minute), day, day, false},
		"after a long job":           {took(5 * hour), day, 20 * hour, false},
		"summer time begins":         {took(5 * hour), 23 * hour, day, false},
		"just under 95%":             {took(0), 19*hour - 1, 20 * hour, true},
		"95%":                        {took(0), 19 * hour, 20 * hour, false},
		"it waited for the success":  {took(5 * hour), 5*hour - 1, hour, true},
		"it began as that ended":     {took(5 * hour), 5 * hour, hour, false},
		"its clock is behind":        {took(0), -time.Minute, time.Second, true},
		"the longest interval":       {took(0), 347 * day, 366 * day, true},
		"a success that has no time": {Record{Success: took(0).Success, Undated: true}, 9 * day, day, true},
	} {
		if got := c.record.Skips(night.Add(c.later), c.every); got != c.skips {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

// A rig is one name in a store.
type rig struct {
	*testing.T
	store *memstore.Store
}

// withoutSwaps is a store that can only save and forget.
type withoutSwaps struct {
	driver.Driver
	driver.Responses
	driver.Forgetter
}

func bubble(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) { test(rig{t, memstore.New()}) })
}

func (r rig) locker(d driver.Driver) *baton.Locker {
	locker, err := baton.New(d)
	locktest.Must(r.T, err)
	r.Cleanup(func() { _ = locker.Close() })
	return locker
}

func (r rig) jobIn(d driver.Driver) *Job {
	job, err := Open(r.locker(d), "x", time.Minute)
	locktest.Must(r.T, err)
	return job
}

func (r rig) job() *Job { return r.jobIn(r.store) }

func (r rig) run(job *Job, every, takes time.Duration, exit int) (ran bool) {
	r.Helper()
	began := time.Now()
	err := job.Do(r.Context(), began, every, func(context.Context) *Run {
		time.Sleep(takes)
		ran = true
		return &Run{Span{began, time.Now()}, "web-2:\x00é", exit}
	})
	if ran && err != nil || !ran && !errors.Is(err, ErrSkipped) {
		r.Fatalf("ran: %v, with the error %v", ran, err)
	}
	return ran
}

func (r rig) expect(ran bool, every time.Duration, exit int) {
	r.Helper()
	if r.run(r.job(), every, time.Second, exit) != ran {
		r.Errorf("with --once %v, want ran = %v", every, ran)
	}
}

// plainOnce leaves a success that has no times.
func (r rig) plainOnce(keep time.Duration) (replayed bool) {
	guard, err := once.New(r.locker(r.store), once.Scope("baton run"), once.Keep(keep))
	locktest.Must(r.T, err)
	_, replayed, err = guard.Do(r.Context(), "x", nil, func(context.Context) ([]byte, error) { return nil, nil })
	locktest.Must(r.T, err)
	return replayed
}

func TestANightlyJobRunsEveryNight(t *testing.T) {
	for _, every := range []time.Duration{20 * hour, day} {
		bubble(t, func(r rig) {
			jobs := []*Job{r.job(), r.jobIn(withoutSwaps{r.store, r.store, r.store})}
			for night := range 3 {
				if job := jobs[night%2]; !r.run(job, every, 5*hour, 0) || r.run(job, every, 0, 0) {
					t.Errorf("--once %v did not run once in night %d", every, night)
				}
				time.Sleep(19 * hour)
			}
		})
	}
}

func TestACorrectedIntervalCounts(t *testing.T) {
	bubble(t, func(r rig) {
		r.expect(true, 24*day, 0)
		time.Sleep(day)
		r.expect(true, 24*time.Second, 0)
		time.Sleep(hour)
		r.expect(false, day, 0)
	})
}

func TestAFailureIsRecordedBesideTheLastSuccess(t *testing.T) {
	bubble(t, func(r rig) {
		first := time.Now()
		r.expect(true, day, 0)
		time.Sleep(day)
		second := time.Now()
		r.expect(true, day, 3)
		got, err := r.job().Read(r.Context())
		locktest.Must(r.T, err)
		if last := got.Last; last.Exit != 3 || last.Owner != "web-2:\x00é" || !last.Began.Equal(second) || last.Ended.Sub(second) != time.Second ||
			!got.Success.Began.Equal(first) || got.Success.Ended.Sub(first) != time.Second {
			r.Errorf("got %+v", got)
		}
		r.expect(false, 2*day, 0)
		r.expect(true, day, 0)
	})
}

func TestASuccessWithoutTimesSkipsUntilItExpires(t *testing.T) {
	bubble(t, func(r rig) {
		for range 2 { // the second time, the times of an earlier success are there
			if r.plainOnce(day) {
				r.Fatal("an expired success was replayed")
			}
			time.Sleep(day - time.Minute)
			r.expect(false, hour, 0)
			time.Sleep(2 * time.Minute)
			if r.expect(true, hour, 0); !r.plainOnce(day) {
				r.Error("package once does not see the success")
			}
			time.Sleep(2 * hour)
		}
	})
}

func TestAnInterruptedRunIsRepeated(t *testing.T) {
	bubble(t, func(r rig) {
		job := r.job()
		_ = job.Do(r.Context(), time.Now(), day, func(ctx context.Context) *Run {
			_ = job.runner.Locker.Close()
			<-ctx.Done()
			return nil
		})
		r.expect(true, day, 0)
		r.expect(false, day, 0)
	})
}

func TestADamagedValueIsRefused(t *testing.T) {
	whole := Record{}.encode()
	for _, value := range [][]byte{{format}, whole[:len(whole)-1], append([]byte{format + 1}, whole[1:]...)} {
		for _, suffix := range []string{"", ":last"} {
			bubble(t, func(r rig) {
				job := r.job()
				locktest.Must(r.T, r.store.SaveResponse(r.Context(), job.id+suffix, value, day))
				err := job.Do(r.Context(), time.Now(), day, func(context.Context) *Run { panic("it ran") })
				if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), job.id+suffix+": ") {
					r.Errorf("%q under %q: %v", value, suffix, err)
				}
			})
		}
	}
}
