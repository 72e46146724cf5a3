package redisstore

import (
	"context"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
)

func (q *queues) Examine(ctx context.Context) []driver.Finding {
	findings := append(q.guard.Examine(ctx), q.conn.ExamineScripts(ctx, formatLua)...)
	headers, _ := q.headers(ctx) // the other findings show a server that does not answer
	for _, h := range headers {
		failover.ExamineTokens(findings, h.token)
	}
	channels := q.conn.Prefix + channelPrefix
	return append(findings, q.conn.ExamineChannel(ctx, channels+"doctor", channels))
}
