package runonce

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// A mark is a version byte and 16 random bytes, which name its run. Under an alias
// it is followed by the run's first ID.
const (
	markVersion = 1
	markSize    = 17
)

var errBadMark = fmt.Errorf("%w: the mark of an earlier run is damaged, or not of format %d", driver.ErrRefused, markVersion)

func markKey(id string) string     { return id + ":started" }
func aliasKey(alias string) string { return alias + ":alias" }

// marks are one run's marks in the store.
type marks struct {
	own     []byte
	former  []byte   // of a try that was given up, whose removal may still be on its way
	keys    []string // that may have own
	alias   []byte   // its value under the alias, once that is stored
	earlier bool     // own has replaced the mark of an interrupted run

	mu      sync.Mutex // held during a renewal
	renewal *time.Timer
}

// draw makes a new mark, which no late request about the former one can remove.
func (m *marks) draw() {
	m.former, m.own = m.own, make([]byte, markSize)
	m.own[0] = markVersion
	_, _ = rand.Read(m.own[1:]) // never fails
}

// markStep is how often the marks of a long run are renewed.
func (d *delivery) markStep() time.Duration { return min(d.core.TTL, storekit.DefaultGrace) }

// markLife lets a mark last as long as a value would, counted from the end of the lease.
func (d *delivery) markLife() time.Duration { return d.Keep + d.core.TTL + d.markStep() }

// mark records that the work begins, or says why it must not.
func (d *delivery) mark(ctx context.Context) error {
	if !d.store.keepsMarks() {
		return d.store.probeAfterFailure(ctx)
	}
	ctx = context.WithoutCancel(ctx) // a mark that was abandoned on its way could arrive after its removal
	for _, id := range d.IDs {
		if err := d.markOne(ctx, markKey(id)); err != nil {
			return err
		}
	}
	if d.Alias != "" {
		if err := d.takeAlias(ctx); err != nil {
			return err
		}
	}
	d.keepRenewing(ctx)
	return nil
}

func (d *delivery) markOne(ctx context.Context, key string) (err error) {
	m := &d.marks
	m.keys = append(m.keys, key)
	var other []byte
	if d.trip == nil {
		other, err = d.store.swap(ctx, key, m.former, m.own, d.markLife())
	} else if d.trip.Found != nil {
		other = d.trip.Found.Mark
	}
	for err == nil && other != nil {
		switch {
		case len(other) != markSize || other[0] != markVersion:
			err = errBadMark
		case !d.RetryInterrupted:
			err = ErrInterrupted
		default:
			// The earlier run may be alive, and must not remove the mark that covers this one.
			m.earlier = true
			other, err = d.store.swap(ctx, key, other, m.own, d.markLife())
			continue
		}
		m.keys = m.keys[:len(m.keys)-1]
	}
	return err
}

// takeAlias points the alias at this run, unless it points at another caller's that is
// started or done. Each run marks before it gets here, so of two that race, one is refused.
func (d *delivery) takeAlias(ctx context.Context) error {
	value := slices.Concat(d.marks.own, []byte(d.IDs[0]))
	for old := []byte(nil); ; {
		other, err := d.store.swap(ctx, aliasKey(d.Alias), old, value, d.markLife())
		switch {
		case err != nil:
			return err
		case other == nil:
			d.marks.alias = value
			return nil
		case len(other) != len(value) || other[0] != markVersion:
			return errBadMark
		}
		if id := string(other[markSize:]); id != d.IDs[0] {
			for _, key := range []string{markKey(id), id} { // a mark goes only after its value has come
				if found, err := d.store.load(ctx, key); err != nil {
					return err
				} else if found != nil {
					return ErrOtherCaller
				}
			}
		}
		old = other
	}
}

func (d *delivery) keepRenewing(ctx context.Context) {
	m := &d.marks
	m.mu.Lock()
	defer m.mu.Unlock()
	m.renewal = time.AfterFunc(d.markStep(), func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.renewal != nil && d.core.Open.Err() == nil {
			d.renewMarks(ctx)
			m.renewal.Reset(d.markStep())
		}
	})
}

// stopRenewing waits for a renewal that is under way, which could put a mark back.
func (m *marks) stopRenewing() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.renewal != nil {
		m.renewal.Stop()
		m.renewal = nil
	}
}

// renewMarks lets a failure pass: the marks have at least a lease left.
func (d *delivery) renewMarks(ctx context.Context) {
	_ = d.swapMarks(ctx, d.marks.own)
	if alias := d.marks.alias; alias != nil {
		_, _ = d.store.swap(ctx, aliasKey(d.Alias), alias, alias, d.markLife())
	}
}

// swapMarks renews or removes the run's own marks.
func (d *delivery) swapMarks(ctx context.Context, value []byte) error {
	for _, key := range d.marks.keys {
		if _, err := d.store.swap(ctx, key, d.marks.own, value, d.markLife()); err != nil {
			return err
		}
	}
	return nil
}

// leaveMarks keeps the release from removing them.
func (d *delivery) leaveMarks() {
	if d.trip != nil {
		d.trip.Back = nil
	}
}

// unmark makes the IDs new again. If that fails they count as interrupted, which is safe.
func (d *delivery) unmark(ctx context.Context) {
	if d.trip == nil { // or the release does it
		_ = d.store.retry(func() error { return d.swapMarks(ctx, nil) })
	}
}
