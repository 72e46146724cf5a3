package redisconn

import (
	"context"
	"errors"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/finding"
)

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

// ExamineChannel tries what waking needs, on a channel that no client has. The
// real ones begin with family.
func (c *Conn) ExamineChannel(ctx context.Context, channel, family string) driver.Finding {
	_, err := c.Do(ctx, channel, "publish", channel, "")
	if err == nil {
		sub := c.Client.Subscribe(ctx, channel)
		defer func() { _ = sub.Close() }()
		_, err = sub.ReceiveTimeout(ctx, ReplyLimit)
	}
	f := finding.OK("waiters are woken by pub/sub")
	if err = Classify(err); errors.Is(err, driver.ErrRefused) {
		f = finding.Risk("this user may not use pub/sub, so waiters poll and hand-offs are slow", "ACL SETUSER <user> &"+Literal(family)+"* +publish +subscribe")
	} else if err != nil {
		f = finding.Unknown(err.Error())
	}
	return finding.Of("channels", f)
}
