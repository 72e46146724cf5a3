package baton

import (
	"log/slog"
	"sync"
	"time"
)

const (
	// longWait is how long a call waits for a lock, or for its turn, before that is logged.
	longWait = 5 * time.Second
	// warnEvery is how often a Locker repeats a warning about its waits and retries.
	warnEvery = 5 * time.Second
)

// warnings keep an outage from filling the log with a line for each claim and retry.
type warnings struct {
	mu   sync.Mutex
	last map[string]time.Time // by message
}

func (w *warnings) due(what string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.last[what]) < warnEvery {
		return false
	}
	w.last[what] = time.Now()
	return true
}

// warn logs a failure that may repeat. The repeats are at the debug level.
func (r *request) warn(what string, err error) {
	level := slog.LevelDebug
	if r.log.Enabled(r.ctx, slog.LevelWarn) && r.locker.warnings.due(what) {
		level = slog.LevelWarn
	}
	r.log.Log(r.ctx, level, "baton: "+what, "lock", r.name, "error", err)
}

// noteLongWait logs a wait once, with the holder, which it looks up if the store's
// answers do not name it. Waiters that are too many try again after their next answer.
func (w *waiter) noteLongWait() {
	const what = "baton: still waiting"
	level, waited := slog.LevelWarn, time.Since(w.began)
	if w.standby {
		level = slog.LevelInfo
	}
	if w.lookup != nil || waited < longWait || w.holder != "" && !w.log.Enabled(w.ctx, level) || !w.locker.warnings.due(what+level.String()) {
		return
	}
	w.lookup = make(chan string, 1)
	r, holder, lookup := w.request, w.holder, w.lookup
	go func() {
		if holder == "" {
			if claims, _ := r.locker.list(r.locker.deadlines.forCall(r.ttl), holdersOf(r.name)); len(claims) > 0 {
				holder = claims[0].Owner
			}
		}
		lookup <- holder
		r.log.Log(r.ctx, level, what, "lock", r.name, "waited", waited.Round(time.Millisecond), "holder", holder, "owner", r.owner)
	}()
}
