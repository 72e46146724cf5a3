package redisconn

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
)

// tolerableSkew is a quarter of the default margin.
const tolerableSkew = 500 * time.Millisecond

// Examine checks eviction, persistence, replicas and the clock on every primary,
// and returns the worst finding of each check.
func (c *Conn) Examine(ctx context.Context) []driver.Finding {
	checks := []struct {
		name string
		run  func(context.Context, *redis.Client) (driver.Finding, error)
	}{{"eviction", eviction}, {"persistence", c.persistence}, {"replicas", c.replicas}, {"clock", clock}}

	worse := []driver.Verdict{"", driver.OK, driver.Unknown, driver.Risk}
	var mu sync.Mutex
	worst := make([]driver.Finding, len(checks))
	err := c.EachPrimary(ctx, func(ctx context.Context, node *redis.Client) error {
		for i, check := range checks {
			f, err := check.run(ctx, node)
			if err != nil {
				f = driver.Finding{Verdict: driver.Unknown, Detail: "the server did not say: " + Classify(err).Error()}
			}
			if f.Check = check.name; c.cluster != nil && f.Verdict != driver.OK {
				f.Detail = node.Options().Addr + ": " + f.Detail
			}
			mu.Lock()
			if slices.Index(worse, f.Verdict) > slices.Index(worse, worst[i].Verdict) {
				worst[i] = f
			}
			mu.Unlock()
		}
		return nil
	})
	if err != nil {
		return []driver.Finding{{Check: "servers", Verdict: driver.Unknown, Detail: err.Error()}}
	}
	return worst
}

func ok(detail string) (driver.Finding, error) {
	return driver.Finding{Verdict: driver.OK, Detail: detail}, nil
}

func risk(detail, fix string) (driver.Finding, error) {
	return driver.Finding{Verdict: driver.Risk, Detail: detail, Fix: fix}, nil
}

func eviction(ctx context.Context, node *redis.Client) (driver.Finding, error) {
	info, err := node.Info(ctx, "memory").Result()
	switch policy := field(info, "maxmemory_policy"); {
	case err != nil:
		return driver.Finding{}, err
	case policy == "":
		return driver.Finding{Verdict: driver.Unknown, Detail: "INFO shows no maxmemory_policy"}, nil
	case policy == "noeviction":
		return ok("maxmemory-policy is noeviction")
	default:
		return risk("maxmemory-policy is "+policy+", so a full server can drop a lock that is held",
			"set maxmemory-policy to noeviction, or keep locks on a server of their own")
	}
}

func (c *Conn) persistence(ctx context.Context, node *redis.Client) (driver.Finding, error) {
	if c.RestartGrace > 0 {
		return ok(fmt.Sprintf("restart_grace covers leases of up to %v", c.RestartGrace))
	}
	config, err := node.ConfigGet(ctx, "append*").Result()
	switch {
	case err != nil:
		return driver.Finding{}, err
	case config["appendonly"] == "":
		return driver.Finding{Verdict: driver.Unknown, Detail: "CONFIG shows no appendonly"}, nil
	case config["appendonly"] == "yes" && config["appendfsync"] == "always":
		return ok("every write is on disk before it is answered")
	}
	return risk("a restart can forget a lock that is held, and grant it again",
		"add restart_grace=D to the URL, with D your longest TTL; or set appendonly yes and appendfsync always")
}

func (c *Conn) replicas(ctx context.Context, node *redis.Client) (driver.Finding, error) {
	info, err := node.Info(ctx, "replication").Result()
	online := onlineReplicas(info)
	seen := fmt.Sprintf("%d online", online)
	switch {
	case err != nil && c.Replicas == AnyReplica:
		return driver.Finding{}, fmt.Errorf("%w; without INFO no replica is waited for unless the URL has replicas=N", Classify(err))
	case err != nil:
		return driver.Finding{}, err
	case online < c.Replicas:
		return risk(fmt.Sprintf("%s but %d required, so nothing is granted", seen, c.Replicas), "bring replicas back, or lower replicas=N")
	case online == c.Replicas && online > 0:
		return risk(seen+" and all required, so locking stops when one server fails", "add a replica")
	case c.Replicas > 0:
		return ok(fmt.Sprintf("%s, and every grant waits for %d; only waiting for all makes every failover safe", seen, c.Replicas))
	case online > 0 && c.Replicas == 0:
		return risk(seen+" but none is waited for, so a failover can forget a lock that is held", "use replicas=1")
	case online > 0:
		return risk(seen+" and one is waited for, but a primary that is cut off from its replicas goes on granting",
			"give each primary two replicas, and add replicas=1 to the URL")
	case c.cluster != nil || c.viaSentinel():
		return risk("none online, so locking stops when this primary fails", "add replicas")
	}
	return ok("none: a single server, with no failover")
}

func clock(ctx context.Context, node *redis.Client) (driver.Finding, error) {
	sent := time.Now()
	theirs, err := node.Time(ctx).Result()
	if err != nil {
		return driver.Finding{}, err
	}
	// The server read its clock at some moment of the round trip.
	skew := max(sent.Sub(theirs), time.Until(theirs), 0).Round(time.Millisecond)
	if skew > tolerableSkew {
		return risk(fmt.Sprintf("the server's clock is %v off this machine's; servers that disagree end leases early at a failover", skew),
			"run NTP on the servers and the clients")
	}
	return ok(fmt.Sprintf("the server's clock is %v off this machine's", skew))
}
