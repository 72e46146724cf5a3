package storekit

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestStopWaitsForWorkThatEndedItsOwnLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, finished := NewWorkers(), false
		started := w.Go(func(context.Context) {
			w.End(io.EOF)
			time.Sleep(time.Second)
			finished = true
		})
		<-w.Life().Done()
		if w.Go(func(context.Context) { t.Error("work ran after the end") }) {
			t.Error("Go reported a start after the end")
		}
		w.Stop()
		if cause := context.Cause(w.Life()); !started || !finished || !errors.Is(cause, io.EOF) {
			t.Errorf("started %v, finished %v, cause %v", started, finished, cause)
		}
	})
}
