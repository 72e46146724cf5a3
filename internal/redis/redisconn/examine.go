package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	}{{"eviction", c.eviction}, {"persistence", c.persistence}, {"replicas", c.replicas}, {"clock", clock}}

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

func (c *Conn) eviction(ctx context.Context, node *redis.Client) (driver.Finding, error) {
	const fix = "set maxmemory-policy to noeviction, or keep locks on a server of their own"
	info, err := node.Info(ctx, "memory").Result()
	switch policy := field(info, "maxmemory_policy"); {
	case err != nil:
		return driver.Finding{}, err
	case policy == "":
		return driver.Finding{Verdict: driver.Unknown, Detail: "INFO shows no maxmemory_policy"}, nil
	case policy == "noeviction":
		return ok("maxmemory-policy is noeviction")
	case c.Lasting && strings.HasPrefix(policy, "volatile-"):
		return risk("maxmemory-policy is "+policy+": a full server keeps this version's locks, "+
			"but can drop stored responses, and locks that older versions hold", fix)
	default:
		return risk("maxmemory-policy is "+policy+", so a full server can drop a lock that is held", fix)
	}
}

func (c *Conn) persistence(ctx context.Context, node *redis.Client) (driver.Finding, error) {
	if c.RestartGrace > 0 {
		return ok(fmt.Sprintf("restart_grace covers leases of up to %v", c.RestartGrace))
	}
	switch safe, err := durable(ctx, node); {
	case err != nil:
		return driver.Finding{}, err
	case safe:
		return ok("every write is on disk before it is answered")
	}
	return risk("a restart can forget a lock that is held, and a process that is too new to notice can be granted it again",
		"add restart_grace=D to the URL, with D your longest TTL; or set appendonly yes, appendfsync always and no-appendfsync-on-rewrite no")
}

func (c *Conn) replicas(ctx context.Context, node *redis.Client) (driver.Finding, error) {
	info, err := node.Info(ctx, "replication").Result()
	switch {
	case err != nil && c.Replicas == AnyReplica:
		return driver.Finding{}, fmt.Errorf("%w; without INFO no failover is noticed, and no replica is waited for unless the URL has replicas=N", Classify(err))
	case err != nil:
		return driver.Finding{}, err
	case field(info, "role") == "slave":
		return risk(errReplica.Error()+", so nothing is granted", "put the primary's address in the URL")
	}
	census := readCensus(info)
	online := census.caughtUp + census.joining
	if at := c.placeOf(ctx, node, 0, allTags); at != nil {
		text, err := node.Get(ctx, at.key).Result()
		if r, ok := parseReign(text); ok && r.most > 0 && online == 0 && c.Replicas <= 0 && !c.failsOver() {
			return risk("none online, but there were some: this primary goes on granting, even if it has been deposed",
				"bring the replicas back and add replicas=1 to the URL; if they are gone for good, delete "+at.key+" while nothing is locked")
		} else if online > 0 && refused(err) {
			return risk("the key "+at.key+" cannot be read, so a new process does not know how many replicas there were, and waits after any failover",
				"give this user GET and SET on that key")
		}
	}
	if online > 0 || c.Replicas > 0 {
		switch err := node.Do(ctx, "wait", 0, 1).Err(); {
		case refused(err) && c.Replicas == 0:
			return risk("the server refuses WAIT, so a deposed primary can go on granting beside its successor",
				"check tokens where the work is done, or use a server that has WAIT")
		case refused(err):
			return risk("the server refuses WAIT, so no replica can confirm a lock and nothing is granted",
				"use replicas=0, with which a failover is not safe; or allow WAIT")
		}
	}
	return c.judgeReplicas(online)
}

func (c *Conn) judgeReplicas(online int) (driver.Finding, error) {
	seen, needed := fmt.Sprintf("%d online", online), c.Replicas
	if needed == AnyReplica {
		needed = majority(online)
	}
	switch {
	case online < needed:
		return risk(fmt.Sprintf("%s but %d required, so nothing is granted", seen, needed), "bring replicas back, or lower replicas=N")
	case online == 0 && c.failsOver():
		return risk("none online: locking stops when this primary fails, and by default already if it had replicas before", "add replicas")
	case online == 0:
		return ok("none: a single server, with no failover")
	case needed < majority(online):
		return risk(fmt.Sprintf("%s and %d waited for, so a deposed primary can go on granting beside its successor", seen, needed),
			fmt.Sprint("use replicas=", majority(online)))
	case c.Replicas == AnyReplica && !c.failsOver():
		return risk(seen+": locking stops while all of them hang, but a primary that they have left goes on granting, even if it is deposed",
			fmt.Sprintf("give the primary two replicas or more, and add replicas=%d to the URL", needed))
	case online == needed:
		return risk(seen+" and all required, so locking stops while a replica is down or hangs", "add a replica")
	case c.FailoverGrace == 0:
		return risk(seen+", and with failover_grace=0 one that lacks a lock can be promoted and grant it again", "set failover_grace to your longest TTL")
	}
	return ok(fmt.Sprintf("%s, and every grant waits for %d; failover_grace covers leases of up to %v", seen, needed, c.FailoverGrace))
}

// ExamineScripts returns a risk if the server refuses a script that begins with
// prelude, reads the clock and then writes, and otherwise nothing. The write
// is to a key that is absent, and has no effect.
func (c *Conn) ExamineScripts(ctx context.Context, prelude string) []driver.Finding {
	probe := NewScript(prelude + "redis.call('TIME') redis.call('SET', KEYS[1], '', 'XX')")
	if _, err := c.Run(ctx, probe, []string{c.Namespace + "{all}:doctor"}); errors.Is(err, driver.ErrRefused) {
		return []driver.Finding{{Check: "scripts", Verdict: driver.Risk, Detail: "the server refuses what baton needs: " + err.Error(),
			Fix: "use Redis 6.2 or later, or Valkey, with the rights in docs/redis.md"}}
	}
	return nil
}

// ExamineTokens turns the finding on the clock into a risk if a token that was
// given out lies ahead of this machine's clock.
func ExamineTokens(findings []driver.Finding, token int64) {
	ahead := time.Until(time.UnixMicro(token)).Round(time.Second)
	for i, f := range findings {
		if f.Check == "clock" && f.Verdict != driver.Risk && ahead > 2*tolerableSkew {
			findings[i].Verdict = driver.Risk
			findings[i].Detail = fmt.Sprintf("the last token is %v ahead of the clock, so the clock has gone back; tokens fall if the data is lost", ahead)
			findings[i].Fix = "correct the clock; if it is right now, keep the data on disk until the clock has caught up"
		}
	}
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

// ExamineChannel tries what waking needs, on a channel that no client has. The
// real ones begin with family.
func (c *Conn) ExamineChannel(ctx context.Context, channel, family string) driver.Finding {
	const replyLimit = 2 * time.Second
	finding := driver.Finding{Check: "channels", Verdict: driver.OK, Detail: "waiters are woken by pub/sub"}
	_, err := c.Do(ctx, channel, "publish", channel, "")
	if err == nil {
		sub := c.Client.Subscribe(ctx, channel)
		defer func() { _ = sub.Close() }()
		_, err = sub.ReceiveTimeout(ctx, replyLimit)
	}
	switch err = Classify(err); {
	case errors.Is(err, driver.ErrRefused):
		finding.Verdict, finding.Detail = driver.Risk, "this user may not use pub/sub, so waiters poll and hand-offs are slow"
		finding.Fix = "ACL SETUSER <user> &" + Literal(family) + "* +publish +subscribe"
	case err != nil:
		finding.Verdict, finding.Detail = driver.Unknown, err.Error()
	}
	return finding
}
