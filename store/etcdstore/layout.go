package etcdstore

import (
	"fmt"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/baton/baton/driver"
)

// A claim is the key PREFIX/NAME/@ID with the value "FORMAT MODE LIMIT OWNER".
//
// An escaped name has no slash and does not begin with @. So a queue's range
// holds no claim of another name, nor of a store whose prefix lies within it.
const format = "1"

var (
	escape   = strings.NewReplacer("%", "%25", "/", "%2F", "@", "%40").Replace
	unescape = strings.NewReplacer("%25", "%", "%2F", "/", "%40", "@").Replace
)

// queueKey is what the keys of a name's claims begin with.
func (s *Store) queueKey(name string) string { return s.prefix + escape(name) + "/@" }

// splitKey reports false for a key under the prefix that is no claim.
func (s *Store) splitKey(key string) (name, id string, ok bool) {
	escaped, id, ok := strings.Cut(strings.TrimPrefix(key, s.prefix), "/@")
	name = unescape(escaped)
	return name, id, ok && escape(name) == escaped
}

func encode(c driver.Claim) string {
	return format + " " + strconv.Itoa(int(c.Mode)) + " " + strconv.Itoa(c.Limit) + " " + c.Owner
}

// decode leaves the name, the ID and the state unset.
func decode(kv *mvccpb.KeyValue) (driver.Entry, error) {
	if f := strings.SplitN(string(kv.Value), " ", 4); len(f) == 4 && f[0] == format {
		mode, modeErr := strconv.ParseUint(f[1], 10, 8)
		limit, limitErr := strconv.Atoi(f[2])
		if modeErr == nil && limitErr == nil && driver.Mode(mode) <= driver.Counted {
			return driver.Entry{Mode: driver.Mode(mode), Limit: limit, Owner: f[3], Token: kv.CreateRevision}, nil
		}
	}
	return driver.Entry{}, fmt.Errorf("%w: etcd key %q is not a claim in format %s; upgrade baton or use another prefix",
		driver.ErrRefused, kv.Key, format)
}
