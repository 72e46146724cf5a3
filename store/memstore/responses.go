package memstore

import (
	"bytes"
	"context"
	"maps"
	"time"
)

type response struct {
	value   []byte
	expires time.Time
}

func (r response) live() bool { return time.Now().Before(r.expires) }

// LoadResponse implements driver.Responses.
func (s *Store) LoadResponse(_ context.Context, key string) (value []byte, err error) {
	err = s.serve(func() {
		if r := s.responses[key]; r.live() {
			value = bytes.Clone(r.value)
		}
	})
	return value, err
}

// SaveResponse implements driver.Responses.
func (s *Store) SaveResponse(_ context.Context, key string, value []byte, keep time.Duration) error {
	return s.serve(func() {
		if !s.responses[key].live() {
			s.responses[key] = response{bytes.Clone(value), time.Now().Add(keep)}
		}
	})
}

func (s *Store) sweepResponses() {
	maps.DeleteFunc(s.responses, func(_ string, r response) bool { return !r.live() })
}

// ForgetResponse implements [driver.Forgetter].
func (s *Store) ForgetResponse(_ context.Context, key string) error {
	return s.serve(func() { delete(s.responses, key) })
}

// SwapResponse implements [driver.Swapper].
func (s *Store) SwapResponse(_ context.Context, key string, old, value []byte, keep time.Duration) (other []byte, err error) {
	err = s.serve(func() {
		switch r := s.responses[key]; {
		case r.live() && !bytes.Equal(r.value, old) && !bytes.Equal(r.value, value):
			other = bytes.Clone(r.value)
		case value == nil:
			delete(s.responses, key)
		default:
			s.responses[key] = response{bytes.Clone(value), time.Now().Add(keep)}
		}
	})
	return other, err
}
