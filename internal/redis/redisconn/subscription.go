package redisconn

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A subscription is pinged after silenceLimit, and ended if that gets no answer
	// within ReplyLimit: a server that is cut off closes nothing.
	silenceLimit = 5 * time.Second
	// ReplyLimit is how long an answer by pub/sub may take.
	ReplyLimit = 2 * time.Second
	// SetupLimit bounds the making of a subscription. It leaves a Sentinel client the
	// time to replace a Sentinel that hangs.
	SetupLimit = 10 * time.Second
	// RefusalLasts is how long a refused subscription is not asked for again.
	RefusalLasts = 30 * time.Second
)

// Listen passes on a subscription's confirmations and messages. It returns when the
// connection has failed, fallen silent or been closed.
func Listen(ctx context.Context, sub *redis.PubSub, confirmed func(channel string), deliver func(*redis.Message)) error {
	for limit := silenceLimit; ; {
		event, err := sub.ReceiveTimeout(ctx, limit)
		if errors.Is(err, os.ErrDeadlineExceeded) && limit == silenceLimit {
			limit, err = ReplyLimit, sub.Ping(ctx)
		} else {
			limit = silenceLimit
		}
		if err != nil {
			return err
		}
		switch event := event.(type) {
		case *redis.Subscription:
			confirmed(event.Channel)
		case *redis.Message:
			deliver(event)
		}
	}
}
