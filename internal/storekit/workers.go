package storekit

import (
	"context"
	"sync"
)

// Workers are the goroutines of a store that end when it is closed.
type Workers struct {
	life    context.Context
	end     context.CancelCauseFunc
	mu      sync.Mutex // orders Go and End
	running sync.WaitGroup
}

// NewWorkers returns Workers that have no goroutine yet.
func NewWorkers() *Workers {
	w := new(Workers)
	w.life, w.end = context.WithCancelCause(context.Background())
	return w
}

// Life returns a context that ends at End or Stop.
func (w *Workers) Life() context.Context { return w.life }

// Go starts work with that context unless it has ended, and reports whether it did.
func (w *Workers) Go(work func(context.Context)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.life.Err() != nil {
		return false
	}
	w.running.Go(func() { work(w.life) })
	return true
}

// End ends the context with a cause. It does not wait, so the work itself may call it.
func (w *Workers) End(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end(cause)
}

// Stop ends the context and waits for all the work.
func (w *Workers) Stop() {
	w.End(nil)
	w.running.Wait()
}
