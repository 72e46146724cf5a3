package gocronbaton_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	released "github.com/baton/baton/contrib/gocronbaton"
	today "github.com/baton/baton/contrib/gocronbaton/today"
	"github.com/baton/baton/store/memstore"
)

func TestBothVersionsShareAJobsLocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := func(err, target error) {
			t.Helper()
			if !errors.Is(err, target) {
				t.Fatalf("got error %v, want %v", err, target)
			}
		}
		locker, err := baton.New(memstore.New())
		want(err, nil)
		defer func() { _ = locker.Close() }()
		a, err := released.NewLocker(locker, time.Minute, 0)
		want(err, nil)
		b, err := today.NewLocker(locker, time.Minute, 0)
		want(err, nil)

		run, err := a.Lock(t.Context(), "report")
		want(err, nil)
		want(run.Unlock(t.Context()), nil)
		_, err = b.Lock(t.Context(), "report")
		want(err, baton.ErrBusy) // the tick is taken

		time.Sleep(time.Minute)
		run, err = b.Lock(t.Context(), "report")
		want(err, nil)
		time.Sleep(time.Minute)
		_, err = a.Lock(t.Context(), "report")
		want(err, baton.ErrBusy) // the last run goes on
		want(run.Unlock(t.Context()), nil)
	})
}
