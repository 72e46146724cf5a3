package sqlitestore

import (
	"context"
	"os"
	"sync"
	"time"
)

// How long a writer queues at the turnstile before it tries SQLite's lock anyway.
const (
	urgentPatience  = 50 * time.Millisecond
	regularPatience = time.Second
)

// A turnstile lets the processes that want to write sleep in the kernel until it
// is their turn. SQLite's own lock can only be tried, and hundreds of processes
// that keep trying take the processors from the one that has it.
//
// It only saves work. A writer that goes around it is excluded by SQLite as ever.
type turnstile struct {
	file   *os.File
	inside chan struct{} // full while a caller of this client queues or has passed

	mu     sync.Mutex
	queued bool          // a goroutine waits for the file's lock
	passed chan struct{} // closed for the caller that wants the lock, if there is one
}

// openTurnstile returns nil, which lets everybody pass, if the file cannot be used.
func openTurnstile(path string) *turnstile {
	file, err := openLockFile(path)
	if err != nil {
		return nil
	}
	return &turnstile{file: file, inside: make(chan struct{}, 1)}
}

// enter reports whether the caller has passed, and must call leave. One that
// gives up leaves its place in the queue to this client's next caller.
func (t *turnstile) enter(ctx context.Context, patience time.Duration) bool {
	if t == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case t.inside <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.queued {
		if tryLockFile(t.file) {
			return true
		}
		t.queued = true
		go t.queue()
	}
	passed := make(chan struct{})
	t.passed = passed
	t.mu.Unlock()
	select {
	case <-passed:
	case <-ctx.Done():
	}
	t.mu.Lock()
	if t.passed == nil {
		return true
	}
	t.passed = nil
	<-t.inside
	return false
}

// queue cannot be interrupted, so it may outlive Close until its turn comes.
func (t *turnstile) queue() {
	lockFile(t.file)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queued = false; t.passed == nil {
		unlockFile(t.file)
		return
	}
	close(t.passed)
	t.passed = nil
}

func (t *turnstile) leave() {
	unlockFile(t.file)
	<-t.inside
}

func (t *turnstile) close() error {
	if t == nil {
		return nil
	}
	return t.file.Close()
}
