package singlekey

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

// Redisson's names for what belongs to a lock.
const (
	redissonCounter = "redisson_lock_token:"
	redissonChannel = "redisson_lock__channel:"
)

// redissonOwner matches a field that nothing but Redisson is likely to write: a
// client's UUID and a thread.
var redissonOwner = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}:-?\d+$`)

// rightsScript needs the rights that the other layouts do without. Its key is absent.
var rightsScript = redisconn.NewScript(`redis.call('HLEN', KEYS[1]) return redis.call('HGETALL', KEYS[1])`)

// redissonName builds a name as Redisson does, so the Conn's prefix stands inside
// it, as part of the key.
func redissonName(kind, key string) string {
	if strings.Contains(key, "{") {
		return kind + key
	}
	return kind + "{" + key + "}"
}

// channel returns where a key's release is announced, or "" in a layout with no such place.
func (d *Driver) channel(key string) string {
	if d.layout != Redisson {
		return ""
	}
	return redissonName(redissonChannel, key)
}

// examineRedisson tries a counter and a channel of a name that no lock may have.
func (d *Driver) examineRedisson(ctx context.Context) (findings []driver.Finding) {
	key := d.conn.Namespace + "doctor"
	if _, err := d.conn.Run(ctx, rightsScript, []string{redissonName(redissonCounter, key)}); errors.Is(err, driver.ErrRefused) {
		findings = append(findings, driver.Finding{
			Check: "rights", Verdict: driver.Risk, Detail: "a script cannot read Redisson's hashes or counters, so locking fails",
			Fix: "give this user ~" + redissonCounter + "* +hlen +hgetall",
		})
	}
	return append(findings, d.conn.ExamineChannel(ctx, d.channel(key), redissonChannel))
}
