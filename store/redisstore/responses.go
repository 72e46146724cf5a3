package redisstore

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/redis/redisconn"
)

// responsePrefix ends in the format's version.
const responsePrefix = "baton:response:1:"

var (
	//go:embed lua/save.lua
	saveLua string

	//go:embed lua/load.lua
	loadLua string
	//go:embed lua/forget.lua
	forgetLua string

	saveScript   = redisconn.NewScript(saveLua)
	loadScript   = redisconn.NewScript(loadLua)
	forgetScript = redisconn.NewScript(forgetLua)
)

// LoadResponse implements [driver.Responses].
func (s *Store) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	reply, err := s.conn.Run(ctx, loadScript, []string{s.conn.Prefix + responsePrefix + key})
	if err != nil {
		return nil, err
	}
	value, err := reply.Text()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return []byte(value), err
}

// SaveResponse implements [driver.Responses]. It waits for replicas as a grant does.
func (s *Store) SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error {
	_, err := s.conn.Commit(ctx, saveScript, []string{s.conn.Prefix + responsePrefix + key}, value, keep.Milliseconds()+1) // rounded up
	return err
}

// ForgetResponse implements [driver.Forgetter]. It waits for replicas as a grant does.
func (s *Store) ForgetResponse(ctx context.Context, key string) error {
	_, err := s.conn.Commit(ctx, forgetScript, []string{s.conn.Prefix + responsePrefix + key})
	return err
}
