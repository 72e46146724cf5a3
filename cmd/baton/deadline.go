package main

import (
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/watchdog"
)

// A deadline tells the watchdog when the first of a hold's locks runs out.
type deadline struct {
	grace func(margin time.Duration) time.Duration

	mu     sync.Mutex
	latest map[string]baton.Event // the grant or renewal that reaches furthest, by name
	dog    *watchdog.Watchdog     // nil until every name is held
}

func (d *deadline) extend(e baton.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.latest == nil {
		d.latest = map[string]baton.Event{}
	}
	if e.Until.After(d.latest[e.Name].Until) {
		d.latest[e.Name] = e
	}
	if d.dog != nil {
		d.dog.Extend(d.firstLocked())
	}
}

// arm sends the deadline to dog, now and after each renewal.
func (d *deadline) arm(dog *watchdog.Watchdog) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dog = dog
	dog.Extend(d.firstLocked())
}

// firstLocked is far away for a run that only re-enters, since the enclosing
// run's watchdog keeps its deadline.
func (d *deadline) firstLocked() (until time.Time, grace time.Duration) {
	const century = 100 * 365 * 24 * time.Hour
	until, margin := time.Now().Add(century), century
	for _, e := range d.latest {
		if e.Until.Before(until) {
			until = e.Until
		}
		margin = min(margin, e.Margin)
	}
	return until, d.grace(margin)
}
