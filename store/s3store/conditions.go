package s3store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/storekit"
)

const (
	// The object on which conditional writes are tried.
	probeKey, probeBody = "probe", "{}"

	wrongETag = `"00000000000000000000000000000000"`
)

// errPrecondition is the conflict in which the server has found the condition false.
var errPrecondition = fmt.Errorf("%w", cas.ErrConflict)

// conditions is what a client has learned about a server's conditional writes.
type conditions struct {
	// The server has refused a write with this false condition.
	noneMatch, quotedMatch, bareMatch atomic.Bool

	bare    atomic.Bool // it matches an ETag only without its quotes, as Ceph does
	matched atomic.Bool // it has accepted a write with If-Match
}

func (o *objects) Swap(ctx context.Context, w cas.Write) (string, cas.Clock, error) {
	if err := o.probe(ctx); err != nil {
		return "", cas.Clock{}, err
	}
	if w.Version == "" {
		return o.put(ctx, w)
	}
	for {
		sent, bare := w, o.conditions.bare.Load()
		if bare {
			sent.Version = strings.Trim(w.Version, `"`)
		}
		version, now, err := o.put(ctx, sent)
		if err == nil {
			o.conditions.matched.Store(true)
		}
		if !errors.Is(err, errPrecondition) || o.conditions.matched.Load() {
			return version, now, err
		}
		if err := o.dropQuotes(ctx, w, bare); err != nil {
			return "", cas.Clock{}, err
		}
	}
}

// dropQuotes finds out why a write's condition failed, on a server that has not
// matched an ETag yet. It returns nil if the write is worth sending without quotes.
func (o *objects) dropQuotes(ctx context.Context, w cas.Write, wasBare bool) error {
	switch stored, _, err := o.Load(ctx, w.Key); {
	case err != nil:
		return storekit.Cause(err) // a proxy may have sent the write twice, so it must not say that nothing was written
	case stored.Version != w.Version:
		return cas.ErrConflict
	case wasBare:
		return fmt.Errorf("%w: the server accepts no If-Match on a write, with or without quotes around the ETag; use another store", driver.ErrRefused)
	}
	if err := o.mustRefuse(ctx, &o.conditions.bareMatch, "If-Match", strings.Trim(wrongETag, `"`), 1); err != nil {
		return err
	}
	o.conditions.bare.Store(true)
	return nil
}

// probe makes sure, once, that the server refuses writes whose conditions fail.
func (o *objects) probe(ctx context.Context) error {
	if err := o.mustRefuse(ctx, &o.conditions.noneMatch, "If-None-Match", "", 2); err != nil { // the first may create the object
		return err
	}
	return o.mustRefuse(ctx, &o.conditions.quotedMatch, "If-Match", wrongETag, 1)
}

// mustRefuse fails if the server accepts this many writes on the probe.
func (o *objects) mustRefuse(ctx context.Context, refused *atomic.Bool, header, version string, writes int) error {
	for ; !refused.Load(); writes-- {
		if writes == 0 {
			return fmt.Errorf("%w: the server ignores %s on a write, so two clients could both take a lock; use another store", driver.ErrRefused, header)
		}
		err := patiently(ctx, func() error {
			_, _, err := o.put(ctx, cas.Write{Key: probeKey, Version: version, Body: []byte(probeBody)})
			return err
		})
		if errors.Is(err, cas.ErrConflict) {
			refused.Store(true)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// mustAccept makes a write on the probe whose condition is true.
func (o *objects) mustAccept(ctx context.Context) error {
	if err := o.probe(ctx); err != nil {
		return err
	}
	return patiently(ctx, func() error { return o.rewriteProbe(ctx) })
}

func (o *objects) rewriteProbe(ctx context.Context) error {
	stored, _, err := o.Load(ctx, probeKey)
	if err == nil {
		_, _, err = o.Swap(ctx, cas.Write{Key: probeKey, Version: stored.Version, Body: []byte(probeBody)})
	}
	return err
}

// patiently repeats a step of the probe that was throttled for a second. R2 takes one write
// a second to a key, so a probe that began again each time would never end. A longer
// pause is left to the caller, who knows how long it may wait.
func patiently(ctx context.Context, step func() error) error {
	err := step()
	if !storekit.IsNotNow(err) || storekit.AskedPause(err, 0) > time.Second {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < time.Second || !storekit.Pause(ctx, time.Second) {
		return err
	}
	return step()
}
