package redisconn

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
)

const (
	// censusAge is how long "this primary has no replica" is believed, which
	// spares a busy client an INFO with every request.
	censusAge = 100 * time.Millisecond
	// waitLimit is short, so that a client leaves a deposed primary soon.
	waitLimit = time.Second
)

var errNewReplica = errors.New("the primary has gained a replica")

// A census is what a primary last said about its replicas.
type census struct {
	taken  time.Time
	online bool // at least one confirms writes
	alone  bool // none is attached, online or not
}

// A confirmation is the commands that follow a write on its connection.
type confirmation struct {
	latest *atomic.Pointer[census] // nil with a fixed number of replicas
	wanted int
	wait   *redis.IntCmd
	roll   *redis.StringCmd
	uptime *redis.StringCmd
}

func (f *confirmation) prepare(ctx context.Context, c *Conn, node *redis.Client) (commands []redis.Cmder) {
	f.wanted = max(c.Replicas, 0)
	if c.Replicas <= 0 {
		f.latest = c.censusOf(node)
		last := f.latest.Load()
		if c.Replicas == AnyReplica && last != nil && last.online {
			f.wanted = 1
		}
		if f.wanted > 0 || last == nil || time.Since(last.taken) > censusAge {
			f.roll = redis.NewStringCmd(ctx, "info", "replication")
		}
	}
	if f.wanted > 0 {
		limit := waitLimit
		if deadline, ok := ctx.Deadline(); ok {
			limit = min(limit, time.Until(deadline)*3/4)
		}
		f.wait = redis.NewIntCmd(ctx, "wait", f.wanted, max(limit.Milliseconds(), 1)) // 0 is for ever
		commands = append(commands, f.wait)
	}
	if f.roll != nil {
		commands = append(commands, f.roll)
	}
	if c.RestartGrace > 0 {
		f.uptime = redis.NewStringCmd(ctx, "info", "server")
		commands = append(commands, f.uptime)
	}
	return commands
}

func (c *Conn) censusOf(node *redis.Client) *atomic.Pointer[census] {
	latest, ok := c.censuses.Load(node.Options().Addr)
	if !ok {
		latest, _ = c.censuses.LoadOrStore(node.Options().Addr, new(atomic.Pointer[census]))
	}
	return latest.(*atomic.Pointer[census])
}

// judge returns an error unless the write counts, and completes the reply.
func (f *confirmation) judge(c *Conn, reply *Reply) error {
	if f.wait != nil && f.wait.Err() != nil {
		return fmt.Errorf("WAIT: %w", f.wait.Err())
	}
	if f.roll != nil {
		now, err := takeCensus(f.roll)
		if err != nil {
			return err
		}
		f.latest.Store(now)
		switch {
		case !now.online:
			f.wanted = 0
		case f.wait == nil && c.Replicas == AnyReplica:
			return errNewReplica
		}
	}
	if f.wanted > 0 && f.wait.Val() < int64(f.wanted) {
		return fmt.Errorf("%d of the %d required replicas confirmed the write", f.wait.Val(), f.wanted)
	}
	if f.uptime == nil {
		// Under Sentinel, a deposed primary can run on beside one that has no replica.
		reply.Alone = f.latest != nil && f.latest.Load().alone && !c.viaSentinel()
		return nil
	}
	seconds, err := strconv.Atoi(field(f.uptime.Val(), "uptime_in_seconds"))
	if err != nil {
		return fmt.Errorf("%w: redis: restart_grace needs the uptime from INFO, which the server withholds", driver.ErrRefused)
	}
	// Redis subtracts whole seconds, so it can be up to one too generous.
	if rest := c.RestartGrace - time.Duration(seconds-1)*time.Second; rest > 0 {
		reply.Grace = fmt.Errorf("redis: the server has just started, and restart_grace allows no grant for another %v", rest)
	}
	return nil
}

// takeCensus counts a server that refuses INFO as having no replica to wait for.
func takeCensus(roll *redis.StringCmd) (*census, error) {
	info, err := roll.Result()
	switch {
	case err != nil && !errors.Is(Classify(err), driver.ErrRefused):
		return nil, err
	case field(info, "role") == "slave":
		return nil, errors.New("the server is a replica, not a primary")
	}
	return &census{taken: time.Now(), online: onlineReplicas(info) > 0, alone: field(info, "connected_slaves") == "0"}, nil
}

func onlineReplicas(info string) int { return strings.Count(info, ",state=online") }

// field returns a value from the text of INFO, or "".
func field(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
