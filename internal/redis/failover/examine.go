package failover

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/finding"
)

// tolerableSkew is a quarter of the default margin.
const tolerableSkew = 500 * time.Millisecond

// Examine checks eviction, persistence, replicas and the clock on every primary,
// and returns the worst finding of each check.
func (g *Guard) Examine(ctx context.Context) []driver.Finding {
	var mu sync.Mutex
	var worst []driver.Finding
	err := g.conn.EachPrimary(ctx, func(ctx context.Context, node *redis.Client) error {
		addr := ""
		if g.conn.IsCluster() {
			addr = node.Options().Addr
		}
		findings := []driver.Finding{
			finding.Of("eviction", eviction(ctx, node)), finding.Of("persistence", g.persistence(ctx, node)),
			finding.Of("replicas", g.replicas(ctx, node)), finding.Of("clock", clock(ctx, node)),
		}
		mu.Lock()
		defer mu.Unlock()
		for _, f := range findings {
			worst = finding.Merge(worst, addr, f)
		}
		return nil
	})
	if err != nil {
		return []driver.Finding{finding.Of("servers", finding.Unknown(err.Error()))}
	}
	return worst
}

func untold(err error) driver.Finding {
	return finding.Unknown("the server did not say: " + redisconn.Classify(err).Error())
}

func eviction(ctx context.Context, node *redis.Client) driver.Finding {
	const fix = "set maxmemory-policy to noeviction, or keep locks on a server of their own"
	info, err := node.Info(ctx, "memory").Result()
	switch policy := redisconn.Field(info, "maxmemory_policy"); {
	case err != nil:
		return untold(err)
	case policy == "":
		return finding.Unknown("INFO shows no maxmemory_policy")
	case policy == "noeviction":
		return finding.OK("maxmemory-policy is noeviction")
	case strings.HasPrefix(policy, "volatile-"):
		return finding.Risk("maxmemory-policy is "+policy+", so a full server can drop stored responses, "+
			"and the locks of Redlock and of the layouts that other clients share", fix)
	default:
		return finding.Risk("maxmemory-policy is "+policy+", so a full server can drop a lock that is held", fix)
	}
}

func (g *Guard) persistence(ctx context.Context, node *redis.Client) driver.Finding {
	if grace := g.conn.RestartGrace; grace > 0 {
		return finding.OK(fmt.Sprintf("restart_grace covers leases of up to %v", grace))
	}
	safe, err := durable(ctx, node)
	_, told := uptime(node.Info(ctx, "server").Val())
	switch {
	case safe:
		return finding.OK("every write is on disk before it is answered")
	case told && !g.conn.HasRestartGrace && g.conn.FailoverGrace > 0:
		return finding.OK(fmt.Sprintf("a restart may forget locks, so nothing is granted for %v after one, while their holders are told", g.conn.FailoverGrace))
	case err != nil:
		return untold(err)
	}
	return finding.Risk("a restart can forget a lock that is held, and a process that is too new to notice can be granted it again",
		"leave restart_grace=0 and failover_grace=0 out of the URL, and allow INFO; "+
			"or set appendonly yes, appendfsync always and no-appendfsync-on-rewrite no")
}

func (g *Guard) replicas(ctx context.Context, node *redis.Client) driver.Finding {
	c := g.conn
	info, err := node.Info(ctx, "replication").Result()
	switch {
	case err != nil && c.Replicas == redisconn.AnyReplica:
		return untold(fmt.Errorf("%w; without INFO no failover is noticed, and no replica is waited for unless the URL has replicas=N", redisconn.Classify(err)))
	case err != nil:
		return untold(err)
	case redisconn.Field(info, "role") == "slave":
		return finding.Risk(redisconn.ErrReplica.Error()+", so nothing is granted", "put the primary's address in the URL")
	}
	repl := readReplication(info)
	online, known := repl.caughtUp+repl.joining, repl.attached
	if at := g.placeOf(ctx, node, 0, allTags); at != nil {
		s, commands := newInspection(ctx, at.key, true)
		ask(ctx, node, commands)
		text, err := s.text()
		r, ok := parseRecord(text)
		if seen, err := s.serverInfo(); err == nil {
			stored, _ := s.storedReplicas(nil)
			known = max(known, stored.next(seen, r.replicas.most).count())
		}
		if ok && r.replicas.most > 0 && online == 0 && c.Replicas <= 0 && !c.FailsOver() {
			return finding.Risk("none online, but there were some: this primary grants for as long as its address leads to it, even if one of them was promoted",
				"bring the replicas back, or give all clients the successor's address; if they are gone for good, delete "+at.key+" while nothing is locked")
		} else if online > 0 && refused(err) {
			return finding.Risk("the key "+at.key+" cannot be read, so a new process does not know how many replicas there were, and waits after any failover",
				"give this user GET and SET on that key")
		}
	}
	if online > 0 || c.Replicas > 0 {
		switch err := node.Do(ctx, "wait", 0, 1).Err(); {
		case refused(err) && c.Replicas == 0:
			return finding.Risk("the server refuses WAIT, so a deposed primary can go on granting beside its successor",
				"check tokens where the work is done, or use a server that has WAIT")
		case refused(err):
			return finding.Risk("the server refuses WAIT, so no replica can confirm a lock and nothing is granted",
				"use replicas=0, with which a failover is not safe; or allow WAIT")
		}
	}
	return judgeReplicas(c, online, known)
}

func judgeReplicas(c *redisconn.Conn, online, known int) driver.Finding {
	seen, needed := fmt.Sprintf("%d online", online), c.Replicas
	if needed == redisconn.AnyReplica {
		needed = majority(online)
	}
	switch {
	case online < needed:
		return finding.Risk(fmt.Sprintf("%s but %d required, so nothing is granted", seen, needed), "bring replicas back, or lower replicas=N")
	case online == 0 && c.FailsOver():
		return finding.Risk("none online: locking stops when this primary fails, and by default already if it had replicas before", "add replicas")
	case online < known && c.Replicas != 0 && c.FailoverGrace > 0:
		return finding.Risk(fmt.Sprintf("%s of %d known, so a holder rides out an outage of at most %v, whatever its TTL", seen, known, c.FailoverGrace),
			"bring the others back; one that is gone for good is forgotten after an hour")
	case online == 0:
		return finding.OK("none: a single server, with no failover")
	case needed < majority(online):
		return finding.Risk(fmt.Sprintf("%s and %d waited for, so a deposed primary can go on granting beside its successor", seen, needed),
			fmt.Sprint("use replicas=", majority(online)))
	case online == 1 && c.Replicas == redisconn.AnyReplica && !c.FailsOver():
		return finding.Risk(seen+", so locking stops while it hangs", "add a replica")
	case online == needed:
		return finding.Risk(seen+" and all required, so locking stops while a replica is down or hangs", "add a replica")
	case c.FailoverGrace == 0:
		return finding.Risk(seen+", and with failover_grace=0 one that lacks a lock can be promoted and grant it again", "leave failover_grace=0 out of the URL")
	}
	return finding.OK(fmt.Sprintf("%s, and every grant waits for %d; a lease above %v waits for all", seen, needed, c.FailoverGrace))
}

// ExamineTokens turns the finding on the clock into a risk if a token that was
// given out lies ahead of this machine's clock.
func ExamineTokens(findings []driver.Finding, token int64) {
	ahead := time.Until(time.UnixMicro(token)).Round(time.Second)
	for i, f := range findings {
		if f.Check == "clock" && f.Verdict != driver.Risk && ahead > 2*tolerableSkew {
			findings[i] = finding.Of(f.Check, finding.Risk(
				fmt.Sprintf("the last token is %v ahead of the clock, so the clock has gone back; tokens fall if the data is lost", ahead),
				"correct the clock; if it is right now, keep the data on disk until the clock has caught up"))
		}
	}
}

func clock(ctx context.Context, node *redis.Client) driver.Finding {
	sent := time.Now()
	theirs, err := node.Time(ctx).Result()
	if err != nil {
		return untold(err)
	}
	// The server read its clock at some moment of the round trip.
	skew := max(sent.Sub(theirs), time.Until(theirs), 0).Round(time.Millisecond)
	if skew > tolerableSkew {
		return finding.Risk(fmt.Sprintf("the server's clock is %v off this machine's; servers that disagree end leases early at a failover", skew),
			"run NTP on the servers and the clients")
	}
	return finding.OK(fmt.Sprintf("the server's clock is %v off this machine's", skew))
}
