package singlekey

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit"
)

const (
	scanPage = 1000
)

//go:embed look.lua
var lookSource string

var lookScript = redisconn.NewScript(valueSource + lookSource)

// List implements [driver.Driver].
//
// Nothing tells a foreign client's lock from a short cached string. So foreign
// keys are shown only under a prefix that the caller gave: breaking all that an
// empty query lists cannot destroy data. Redisson's locks can be told, and are
// always shown.
func (d *Driver) List(ctx context.Context, q driver.Query) ([]driver.Entry, error) {
	if q.Exact {
		return d.look(ctx, q.Prefix)
	}
	if d.layout == Timestamp && !d.sharded.Load() {
		// Where the side keys are depends on whether this is a Cluster behind one address.
		_, err := d.conn.Run(ctx, lookScript, []string{d.counterKey(""), d.conn.Namespace + "{1}:token"}, 0, "")
		d.noteCrossSlot(err)
	}
	read := d.readStrings
	if d.layout == Redisson {
		read = d.readHashes
	}
	var mu sync.Mutex
	byName := map[string]driver.Entry{} // SCAN may return a key twice
	pattern := redisconn.Literal(d.prefix+q.Prefix) + "*"
	err := d.conn.EachPrimary(ctx, func(ctx context.Context, primary *redis.Client) error {
		for cursor := uint64(0); ; {
			keys, next, err := primary.ScanType(ctx, cursor, pattern, scanPage, d.layout.kind()).Result()
			if err != nil {
				return err
			}
			page, err := read(ctx, slices.DeleteFunc(keys, d.noName))
			for _, r := range page {
				e, held, _ := d.entry(r)
				if held && (q.Prefix != "" || !strings.HasPrefix(e.ID, foreignID) || redissonOwner.MatchString(e.Owner)) {
					mu.Lock()
					byName[e.Name] = e
					mu.Unlock()
				}
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(byName)), nil
}

// noName reports whether no lock could have this key.
func (d *Driver) noName(key string) bool {
	name := key[len(d.prefix):]
	return name == "" || len(name) > storekit.MaxName || !utf8.ValidString(name) || d.reservation(key) != ""
}

// look returns the claim on one name.
func (d *Driver) look(ctx context.Context, name string) ([]driver.Entry, error) {
	keys, err := d.keys(name)
	if err != nil {
		return nil, err
	}
	result, err := d.conn.Run(ctx, lookScript, keys, maxValue, d.layout.kind())
	if d.rekey(name, keys, err) != nil {
		return d.look(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	r, err := readingIn(keys[0], result.Cmd)
	if err != nil {
		return nil, err
	}
	e, held, err := d.entry(r)
	if !held {
		return nil, err
	}
	return []driver.Entry{e}, nil
}

// readingIn takes apart a reply of look.lua.
func readingIn(key string, result *redis.Cmd) (reading, error) {
	reply, _ := result.StringSlice()
	if len(reply) != 4 {
		return reading{}, cmp.Or(result.Err(), unexpected(result))
	}
	return reading{key: key, kind: reply[0], value: reply[1], ttl: number(reply[2]), side: reply[3]}, nil
}

// readHashes uses the script, which does not fetch a large hash of somebody's data.
func (d *Driver) readHashes(ctx context.Context, keys []string) (readings []reading, _ error) {
	pipe, source := d.conn.Client.Pipeline(), valueSource+lookSource
	results := make([]*redis.Cmd, len(keys))
	for i := range keys {
		results[i] = pipe.Eval(ctx, source, keys[i:i+1], maxValue, d.layout.kind())
	}
	_, _ = pipe.Exec(ctx) // each has its own error
	for i, key := range keys {
		if r, err := readingIn(key, results[i]); err == nil {
			readings = append(readings, r)
		} else if !keyForbidden(err) {
			return nil, err
		}
	}
	return readings, nil
}

// readStrings fetches string keys in a pipeline, since in a Cluster no script may have
// them all.
func (d *Driver) readStrings(ctx context.Context, keys []string) ([]reading, error) {
	pipe := d.conn.Client.Pipeline()
	values, sides := make([]*redis.StringCmd, len(keys)), make([]*redis.StringCmd, len(keys))
	ttls := make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		values[i], ttls[i] = pipe.GetRange(ctx, key, 0, maxValue), redis.NewIntCmd(ctx, "pttl", key)
		_ = pipe.Process(ctx, ttls[i]) // only queues it
		if d.layout == Timestamp {
			sides[i] = pipe.Get(ctx, d.sideKey(key))
		}
	}
	cmds, _ := pipe.Exec(ctx) // it reports only the first error, which may be a harmless one
	for _, cmd := range cmds {
		// SCAN also shows keys that an ACL keeps from this user.
		err := cmd.Err()
		if err != nil && !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "WRONGTYPE") && !keyForbidden(err) {
			return nil, err
		}
	}
	var readings []reading
	for i, key := range keys {
		if r := (reading{key: key, kind: "string", value: values[i].Val(), ttl: ttls[i].Val()}); values[i].Err() == nil {
			if sides[i] != nil {
				r.side = sides[i].Val()
			}
			readings = append(readings, r)
		}
	}
	return readings, nil
}

func keyForbidden(err error) bool {
	return redis.IsPermissionError(err) && strings.Contains(err.Error(), "access")
}
