package cas

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// LoadResponse implements [driver.Responses].
func (s *Store) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	r, err := s.read(ctx, asking, responsePrefix+digest(key))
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
	_, err := s.changeResponse(ctx, key, value, keep, func([]byte) bool { return false })
	return err
}

// ForgetResponse implements [driver.Forgetter].
func (s *Store) ForgetResponse(ctx context.Context, key string) error {
	_, err := s.changeResponse(ctx, key, nil, 0, func([]byte) bool { return true })
	return err
}

// SwapResponse implements [driver.Swapper].
func (s *Store) SwapResponse(ctx context.Context, key string, old, value []byte, keep time.Duration) (other []byte, err error) {
	return s.changeResponse(ctx, key, value, keep, func(live []byte) bool { return bytes.Equal(live, old) || bytes.Equal(live, value) })
}

// changeResponse stores a value, or removes the key's if that is nil. A live value
// that may not be replaced stays, and is returned.
func (s *Store) changeResponse(ctx context.Context, key string, value []byte, keep time.Duration, replaces func(live []byte) bool) (other []byte, _ error) {
	defer s.sweepIfDue()
	key = responsePrefix + digest(key)
	var written *record
	err := s.admit(ctx, finishing, func() error {
		r, err := s.load(ctx, key)
		for err == nil || errors.Is(err, ErrConflict) {
			switch live := s.hasValue(r); {
			case live && !replaces(r.Value):
				other = r.Value
				return nil
			case value != nil:
				now, _ := s.clock.now()
				r.Value, r.Expires = value, now.add(keep).latest
			case live:
				r.Value, r.Expires = nil, 0
			default:
				return nil
			}
			if r, err = s.swap(ctx, key, r, false); err == nil {
				written = r
				break
			}
		}
		return err
	})
	if written != nil && value == nil {
		s.remove(ctx, finishing, key, written) // only the swap is sure to report a conflict
	}
	return other, err
}

func (s *Store) hasValue(r *record) bool {
	now, _ := s.clock.now()
	return r.Expires > now.earliest
}
