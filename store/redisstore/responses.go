package redisstore

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/internal/redis/failover"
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
	//go:embed lua/swap.lua
	swapLua string

	saveScript   = redisconn.NewBulkScript(saveLua)
	loadScript   = redisconn.NewBulkScript(loadLua)
	forgetScript = redisconn.NewScript(forgetLua)
	swapScript   = redisconn.NewScript(swapLua)
)

// values keeps results and marks, in the same way for every layout.
type values struct {
	conn   *redisconn.Conn
	guard  *failover.Guard
	prefix string // of their keys
}

func newValues(conn *redisconn.Conn, guard *failover.Guard) values {
	return values{conn, guard, conn.Prefix + responsePrefix}
}

// milliseconds rounds up.
func milliseconds(keep time.Duration) int64 { return keep.Milliseconds() + 1 }

// LoadResponse implements [driver.Responses].
func (v values) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	reply, err := v.conn.Run(ctx, loadScript, []string{v.prefix + key})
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
func (v values) SaveResponse(ctx context.Context, key string, value []byte, keep time.Duration) error {
	_, err := v.guard.Do(ctx, v.write(saveScript, key, value, milliseconds(keep)))
	return err
}

// ForgetResponse implements [driver.Forgetter]. It waits for replicas as a grant does.
func (v values) ForgetResponse(ctx context.Context, key string) error {
	_, err := v.guard.Do(ctx, v.write(forgetScript, key))
	return err
}

// SwapResponse implements [driver.Swapper]. It waits for replicas as a grant does.
func (v values) SwapResponse(ctx context.Context, key string, old, value []byte, keep time.Duration) (other []byte, _ error) {
	w := v.write(swapScript, key, old, value, milliseconds(keep))
	w.Calls, w.Read = 1, func(results []any, _ bool) failover.Report {
		if found, ok := results[0].(string); ok {
			other = []byte(found)
		}
		return failover.Report{}
	}
	if _, err := v.guard.Do(ctx, w); err != nil {
		return nil, err
	}
	return other, nil
}

func (v values) write(script *redisconn.Script, key string, args ...any) failover.Write {
	return failover.Write{Script: script, Keys: []string{v.prefix + key}, Args: args, Need: failover.Replicas}
}
