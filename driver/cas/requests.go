package cas

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// These are the calls of the Backend. Each takes in its reading of the clock, and
// any pause that it asks for. The caller of load and swap has a place at the gate.

func (s *Store) load(ctx context.Context, key string) (*record, error) {
	sent := time.Now()
	stored, now, err := s.backend.Load(ctx, key)
	if s.gate.heed(err); err == nil {
		err = s.clock.read(now, sent)
	}
	if err != nil {
		return nil, err
	}
	return decode(key, stored)
}

// swap stores r in place of its version, and returns the latest record that it knows
// of, also with ErrConflict. With check, the clock has been checked when it returns.
func (s *Store) swap(ctx context.Context, key string, r *record, check bool) (*record, error) {
	w := Write{Key: key, Version: r.version, Body: r.encode(), Holder: r.holder(), Needed: time.UnixMicro(r.neededUntil())}
	sent, latest := time.Now(), r
	version, now, err := s.backend.Swap(ctx, w)
	switch s.gate.heed(err); {
	case errors.Is(err, ErrConflict):
		// A proxy may have sent the write twice, so that it lost to its own copy.
		if latest, err = s.load(ctx, key); err != nil {
			return nil, storekit.Cause(err) // it must not say that nothing was written
		} else if !latest.descendsFrom(r) {
			return latest, ErrConflict
		}
		now = Clock{}
	case err == nil:
		r.version, err = version, s.clock.read(now, sent)
	}
	switch {
	case err != nil:
		return nil, err
	case !now.Written.IsZero():
		s.clock.check(now, sent)
	case check && s.clock.wantsStamp():
		if err := s.readStamp(ctx, key, sent); err != nil {
			return nil, storekit.Cause(err) // it must not say that nothing was written
		}
	case check && s.clock.aging() && !s.rechecking.Swap(true):
		s.workers.Go(func(life context.Context) { // so that no renewal has to wait for it
			defer s.rechecking.Store(false)
			ctx, cancel := context.WithTimeout(life, backgroundTimeout)
			defer cancel()
			_ = s.admit(ctx, finishing, func() error { return s.readStamp(ctx, key, sent) }) // the next write tries again
		})
	}
	return latest, nil
}

// readStamp checks the clock by a record that has been written since sent.
func (s *Store) readStamp(ctx context.Context, key string, sent time.Time) error {
	stored, now, err := s.backend.Load(ctx, key)
	if s.gate.heed(err); err != nil {
		return err
	}
	if stored.Version == "" {
		return errNoClock
	}
	s.clock.check(now, sent)
	return nil
}

// admit makes requests, one after another, once the gate allows.
func (s *Store) admit(ctx context.Context, r rank, requests func() error) error {
	if err := s.gate.enter(ctx, r); err != nil {
		return err
	}
	defer s.gate.leave(r)
	err := requests()
	s.gate.heed(err)
	return err
}

// read is load for a caller that has no place at the gate.
func (s *Store) read(ctx context.Context, r rank, key string) (found *record, err error) {
	err = s.admit(ctx, r, func() error {
		found, err = s.load(ctx, key)
		return err
	})
	return found, err
}

func (s *Store) list(ctx context.Context, r rank, prefix string) (listed []Record, err error) {
	err = s.admit(ctx, r, func() error {
		var now Clock
		sent := time.Now()
		if listed, now, err = s.backend.List(ctx, prefix); err != nil {
			return err
		}
		return s.clock.read(now, sent)
	})
	return listed, err
}

// complete decodes a listed record, and reads it first if need be.
func (s *Store) complete(ctx context.Context, r rank, listed Record) (*record, error) {
	if listed.Body == nil {
		return s.read(ctx, r, listed.Key)
	}
	return decode(listed.Key, listed)
}
