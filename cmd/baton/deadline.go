package main

import (
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/watchdog"
	"github.com/baton/baton/internal/storekit"
)

// A deadline tells the watchdog when the first of a hold's locks runs out, and after
// a loss, by when the work must have stopped.
type deadline struct {
	grace func(margin time.Duration) time.Duration
	moved chan struct{} // signalled when a time in stops changes

	mu     sync.Mutex
	latest map[string]baton.Event // the grant or renewal that reaches furthest, by name
	stops  map[string]time.Time   // for the names that are lost
	dog    *watchdog.Watchdog     // nil until every name is held
}

func newDeadline(grace func(margin time.Duration) time.Duration) *deadline {
	return &deadline{grace: grace, moved: make(chan struct{}, 1), latest: map[string]baton.Event{}, stops: map[string]time.Time{}}
}

func (d *deadline) extend(e baton.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.Until.After(d.latest[e.Name].Until) {
		d.latest[e.Name] = e
	}
	d.sendLocked()
}

// stopBy notes that a name is lost, or puts its time off.
func (d *deadline) stopBy(name string, t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t.After(d.stops[name]) {
		d.stops[name] = t
	}
	d.sendLocked()
	storekit.Signal(d.moved)
}

// arm sends the times to dog, now and after each change.
func (d *deadline) arm(dog *watchdog.Watchdog) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dog = dog
	d.sendLocked()
}

func (d *deadline) sendLocked() {
	if d.dog != nil {
		d.dog.Schedule(d.timesLocked())
	}
}

func (d *deadline) times() watchdog.Times {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.timesLocked()
}

// timesLocked has a deadline that is far away for a run that only re-enters, since
// the enclosing run's watchdog keeps that.
func (d *deadline) timesLocked() watchdog.Times {
	const century = 100 * 365 * 24 * time.Hour
	times, margin := watchdog.Times{Until: time.Now().Add(century)}, century
	for _, e := range d.latest {
		if e.Until.Before(times.Until) {
			times.Until = e.Until
		}
		margin = min(margin, e.Margin)
	}
	for _, t := range d.stops {
		if times.StopBy.IsZero() || t.Before(times.StopBy) {
			times.StopBy = t
		}
	}
	times.Grace = d.grace(margin)
	return times
}
