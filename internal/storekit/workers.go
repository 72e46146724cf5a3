package storekit

import (
	"context"
	"sync"
)

// Workers are the goroutines of a store that end when it is closed.
type Workers struct {
	life    context.Context
	end     context.CancelFunc
	mu      sync.Mutex // orders Go and Stop
	running sync.WaitGroup
}

// NewWorkers returns Workers that have no goroutine yet.
func NewWorkers() *Workers {
	w := new(Workers)
	w.life, w.end = context.WithCancel(context.Background())
	return w
}

// Life returns a context that ends at Stop.
func (w *Workers) Life() context.Context { return w.life }

// Go starts work with that context, unless it has ended.
func (w *Workers) Go(work func(context.Context)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.life.Err() == nil {
		w.running.Go(func() { work(w.life) })
	}
}

// Stop ends the context and waits for all the work.
func (w *Workers) Stop() {
	w.mu.Lock()
	w.end()
	w.mu.Unlock()
	w.running.Wait()
}
