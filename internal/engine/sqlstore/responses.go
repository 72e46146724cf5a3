package sqlstore

import (
	"context"
	"fmt"
	"time"
)

// LoadResponse implements [driver.Responses].
func (s *Store) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	if err := Prepare(ctx, s); err != nil {
		return nil, err
	}
	d := s.dialect
	var value []byte
	if err := s.query(ctx, "SELECT response FROM "+d.Schema+"baton_responses WHERE id = "+d.bytes(key)+" AND "+d.live(), Into(&value)); err != nil {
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
	return s.query(ctx, fmt.Sprintf("INSERT INTO %sbaton_responses (id, expires, response) VALUES (%s, %s, %s) %s",
		d.Schema, d.bytes(key), d.after(keep), d.Parameter, d.KeepExisting), nil, value)
}

// ForgetResponse implements [driver.Forgetter].
func (s *Store) ForgetResponse(ctx context.Context, key string) error {
	if err := Prepare(ctx, s); err != nil {
		return err
	}
	d := s.dialect
	return s.query(ctx, "DELETE FROM "+d.Schema+"baton_responses WHERE id = "+d.bytes(key), nil)
}

func (s *Store) removeExpired(ctx context.Context, keys []string) error {
	d := s.dialect
	return s.query(ctx, "DELETE FROM "+d.Schema+"baton_responses WHERE "+d.in("id", keys)+" AND "+d.lapsed(), nil)
}
