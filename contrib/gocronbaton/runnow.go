package gocronbaton

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/go-co-op/gocron/v2"
)

// A request is a call of RunNow that waits for gocron to ask for the job's lock.
type request struct {
	job    string
	answer chan error
}

// RunNow starts a job of this Locker outside its schedule. The run needs no slot and
// takes none. RunNow returns nil once the run has its lock, and an error that matches
// baton.ErrBusy if the job is running on some host.
//
// The job's own RunNow cannot say that: it returns before gocron asks for the lock, and
// its run counts as a tick.
//
// Give ctx a deadline if gocron may hold the run back, as with a limit on concurrent
// jobs. If ctx ends first, the run may still happen, as a tick.
func (l *Locker) RunNow(ctx context.Context, job gocron.Job) error {
	asked := &request{job: job.Name(), answer: make(chan error, 1)}
	l.requests.mu.Lock()
	l.requests.list = append(l.requests.list, asked)
	l.requests.mu.Unlock()
	defer l.takeRequest(func(r *request) bool { return r == asked })
	if err := job.RunNow(); err != nil {
		return err
	}
	select {
	case err := <-asked.answer:
		return err
	case <-ctx.Done():
		return fmt.Errorf("gocronbaton: job %q has not got its lock yet: %w", asked.job, context.Cause(ctx))
	}
}

// takeRequest removes the oldest request that matches, if there is one. A tick that
// comes at the same moment may take it, and the extra run then takes the tick's slot.
func (l *Locker) takeRequest(matches func(*request) bool) *request {
	l.requests.mu.Lock()
	defer l.requests.mu.Unlock()
	i := slices.IndexFunc(l.requests.list, matches)
	if i < 0 {
		return nil
	}
	asked := l.requests.list[i]
	l.requests.list = slices.Delete(l.requests.list, i, i+1)
	return asked
}

// requests are those of RunNow, oldest first.
type requests struct {
	mu   sync.Mutex
	list []*request
}
