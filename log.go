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

// logLongWait logs a wait once, with the holder. Waiters that are too many for the
// log try again after their next answer.
func (w *waiter) logLongWait() {
	const what = "baton: still waiting"
	level, waited := slog.LevelWarn, time.Since(w.began)
	if w.standby {
		level = slog.LevelInfo
	}
	if w.logged || waited < longWait || !w.log.Enabled(w.ctx, level) || !w.locker.warnings.due(what+level.String()) {
		return
	}
	w.logged = true
	r, holder := w.request, w.holder
	go func() {
		if holder == "" { // the store's answers do not name it
			holder = r.findHolder()
		}
		r.log.Log(r.ctx, level, what, "lock", r.name, "waited", waited.Round(time.Millisecond), "holder", holder, "owner", r.owner)
	}()
}

// lookUpHolder finds a holder that the store's answers do not name, for the error of a long
// wait. It does so shortly before the end, since an earlier holder may have left by then.
func (w *waiter) lookUpHolder() {
	if w.holder != "" || w.lookup != nil || w.try {
		return
	}
	waited := time.Since(w.began)
	left := w.timeout - waited
	if deadline, ok := w.ctx.Deadline(); ok {
		left = min(left, time.Until(deadline))
	}
	if left > longWait || waited+left <= longWait || !w.locker.warnings.due("a look at the holder") {
		return
	}
	r, found := w.request, make(chan string, 1)
	w.lookup = found
	go func() { found <- r.findHolder() }()
}

// findHolder returns an owner label, or nothing.
func (r *request) findHolder() string {
	if claims, _ := r.locker.list(r.locker.deadlines.forCall(r.ttl), holdersOf(r.name)); len(claims) > 0 {
		return claims[0].Owner
	}
	return ""
}
