package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// LoadResponse implements [driver.Responses].
func (s *Store) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	if err := Prepare(ctx, s); err != nil {
		return nil, err
	}
	d := s.dialect
	var value []byte
	if err := s.query(ctx, "SELECT response FROM "+d.responses()+" WHERE id = "+d.bytes(key)+" AND "+d.live(), Into(&value)); err != nil {
		return nil, err
	}
	return value, nil
}

// SaveResponse implements [driver.Responses].
func (s *Store) SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error {
	if err := Prepare(ctx, s); err != nil {
		return err
	}
	if err := s.removeExpired(ctx, []string{key}); err != nil {
		return err
	}
	d := s.dialect
	return s.query(ctx, fmt.Sprintf("INSERT INTO %s (id, expires, response) VALUES (%s, %s, %s) %s",
		d.responses(), d.bytes(key), d.after(keep), d.Parameter, d.KeepExisting), nil, value)
}

// SwapResponse implements [driver.Swapper]. It travels with the calls about claims, and
// takes the bucket of its key.
func (s *Store) SwapResponse(ctx context.Context, key string, old, value []byte, keep time.Duration) ([]byte, error) {
	if err := Prepare(ctx, s); err != nil {
		return nil, err
	}
	cargo := &driver.Cargo{ResultKey: key, MarkKey: key, Mark: value, Keep: keep}
	st, err := s.batcher.Do(ctx, call{verb: swap, Claim: driver.Claim{Name: key, Cargo: cargo}, old: old})
	if err != nil || st.Found == nil {
		return nil, err
	}
	return st.Found.Mark, nil
}

// ForgetResponse implements [driver.Forgetter].
func (s *Store) ForgetResponse(ctx context.Context, key string) error {
	if err := Prepare(ctx, s); err != nil {
		return err
	}
	d := s.dialect
	return s.query(ctx, d.DeleteResponses+" WHERE id = "+d.bytes(key), nil)
}

func (s *Store) removeExpired(ctx context.Context, keys []string) error {
	d := s.dialect
	return s.query(ctx, d.DeleteResponses+" WHERE "+d.in("id", keys)+" AND "+d.lapsed(), nil)
}
