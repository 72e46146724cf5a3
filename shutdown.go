package baton

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// Shutdown closes the Locker once its work is over. New calls and those that still wait
// fail with [ErrClosed], unless their context carries one of its holds. Holds are renewed
// until they are unlocked, so a run of package once or idempotent ends and is stored.
//
// If ctx ends first, Shutdown calls [Locker.Close] all the same, and returns ctx's error.
// A function of [Locker.Lead] is not asked to stop: end its context first.
func (l *Locker) Shutdown(ctx context.Context) error {
	l.drain()
	for n := 0; l.busy(); n++ {
		if !storekit.Pause(ctx, storekit.Backoff(n, time.Millisecond, 100*time.Millisecond)) {
			return errors.Join(fmt.Errorf("baton: shutdown: %w", contextError(ctx)), l.Close())
		}
	}
	return l.Close()
}

func (l *Locker) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.holds) > 0 || l.work.Load() > 0
}

// endOf returns a channel that is closed when a call with these holds must give up.
// Work that is under way may take more locks until the Locker closes.
func (l *Locker) endOf(list *carried) <-chan struct{} {
	for lock := range list.all() {
		if lock.claim.locker == l && !lock.isUnlocked() {
			return l.closing
		}
	}
	return l.draining
}

func ended(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
