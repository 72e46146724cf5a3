package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
)

// anyKey routes a command that any primary can answer.
const anyKey = "baton"

// Greet checks that a primary answers, and refuses a lone address that leads to a
// replica. It returns the primary with its INFO, which is empty if that is withheld.
func (c *Conn) Greet(ctx context.Context) (node *redis.Client, info string, err error) {
	reply, err := c.Do(ctx, anyKey, "info")
	if err == nil {
		info, _ = reply.Text()
	}
	switch {
	case !c.FailsOver() && Field(info, "role") == "slave" && Field(info, "cluster_enabled") != "1":
		err = fmt.Errorf("%w: redis: %w; it follows %s", driver.ErrRefused, ErrReplica,
			net.JoinHostPort(Field(info, "master_host"), Field(info, "master_port")))
	case errors.Is(err, driver.ErrRefused), errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "ERR"), Field(info, "loading") == "1":
		err = c.Ping(ctx)
	}
	if err != nil {
		return nil, "", err
	}
	node, err = c.PrimaryFor(ctx, anyKey)
	return node, info, Classify(err)
}

// Field returns a value from the text of INFO, or "".
func Field(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Ping checks that a primary answers.
func (c *Conn) Ping(ctx context.Context) error {
	_, err := c.Do(ctx, anyKey, "PING")
	if err != nil && errors.Is(err, redis.Nil) {
		return fmt.Errorf("%w: redis: the Sentinels know no primary of that name", driver.ErrRefused)
	}
	return err
}
