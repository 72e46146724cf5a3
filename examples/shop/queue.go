package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	stream, group = "orders", "shop"
	batchSize     = 10
)

// A queue is a Redis stream whose messages have the fields user, key and order.
// One that is not acknowledged in time is delivered again, to any instance.
type queue struct {
	client         *redis.Client
	consumer       string
	redeliverAfter time.Duration
}

func openQueue(ctx context.Context, url string, redeliverAfter time.Duration) (*queue, error) {
	options, err := redis.ParseURL(url)
	if err != nil { // err would show the password
		return nil, errors.New("use redis://user:password@host:port")
	}
	q := &queue{client: redis.NewClient(options), consumer: rand.Text(), redeliverAfter: redeliverAfter}
	if err := q.client.XGroupCreateMkStream(ctx, stream, group, "0").Err(); err != nil && !redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil, errors.Join(err, q.client.Close())
	}
	return q, nil
}

// consume takes orders until ctx ends.
func (s *shop) consume(ctx context.Context, q *queue) {
	defer func() { _ = q.client.Close() }()
	for ctx.Err() == nil {
		messages, err := q.receive(ctx)
		if err != nil && ctx.Err() == nil {
			slog.Warn("the queue failed", "err", err)
			time.Sleep(time.Second)
		}
		for _, m := range messages {
			if err := s.handle(ctx, q, m); err != nil {
				slog.Warn("not acknowledged, so it will come again", "message", m.ID, "err", err)
			}
		}
	}
}

// receive prefers messages that another instance took and never acknowledged.
func (q *queue) receive(ctx context.Context) ([]redis.XMessage, error) {
	abandoned, _, err := q.client.XAutoClaim(ctx, &redis.XAutoClaimArgs{
		Stream: stream, Group: group, Consumer: q.consumer, MinIdle: q.redeliverAfter, Start: "0", Count: batchSize,
	}).Result()
	if err != nil || len(abandoned) > 0 {
		return abandoned, err
	}
	fresh, err := q.client.XReadGroup(ctx, &redis.XReadGroupArgs{
		Streams: []string{stream, ">"}, Group: group, Consumer: q.consumer, Count: batchSize, Block: time.Second,
	}).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return fresh[0].Messages, nil
}

func (s *shop) handle(ctx context.Context, q *queue, m redis.XMessage) error {
	field := func(name string) string {
		text, _ := m.Values[name].(string)
		return text
	}
	_, err := s.place(ctx, field("user"), field("key"), []byte(field("order")))
	if _, final := errors.AsType[problem](err); final {
		slog.Warn("order refused", "message", m.ID, "err", err)
	} else if err != nil {
		return err
	}
	if err := q.client.XAck(ctx, stream, group, m.ID).Err(); err != nil {
		return fmt.Errorf("acknowledge: %w", err)
	}
	return nil
}
