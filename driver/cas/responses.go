package cas

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// LoadResponse implements [driver.Responses].
func (s *Store) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	r, err := s.load(ctx, responsePrefix+digest(key))
	if err != nil || !s.hasValue(r) {
		return nil, err
	}
	return r.Value, nil
}

// SaveResponse implements [driver.Responses]. A value that does not fit into the
// Backend's largest body gives [driver.ErrInvalid].
func (s *Store) SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error {
	if most := base64.StdEncoding.DecodedLen(s.maxBody - idleSize); len(value) > most {
		return fmt.Errorf("%w response: it has %d bytes, and this store keeps at most %d", driver.ErrInvalid, len(value), most)
	}
	s.sweepIfDue()
	return s.changeResponse(ctx, key, false, func(r *record) { r.Value, r.Expires = value, s.clock.now().add(keep).latest })
}

// ForgetResponse implements [driver.Forgetter].
func (s *Store) ForgetResponse(ctx context.Context, key string) error {
	return s.changeResponse(ctx, key, true, func(r *record) { r.Value, r.Expires = nil, 0 })
}

// changeResponse stores a change if the key has a live value, or has none, as needed.
func (s *Store) changeResponse(ctx context.Context, key string, needsValue bool, change func(*record)) error {
	key = responsePrefix + digest(key)
	for {
		r, err := s.load(ctx, key)
		if err != nil || s.hasValue(r) != needsValue {
			return err
		}
		change(r)
		if err := s.swap(ctx, key, r); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

func (s *Store) hasValue(r *record) bool { return r.Expires > s.clock.now().earliest }
