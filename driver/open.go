package driver

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
)

// An Opener connects to the store at a URL and checks that it answers. The
// scheme is in lower case. The context bounds the opening only.
type Opener func(ctx context.Context, u *url.URL) (Driver, error)

var (
	openersMu sync.RWMutex
	openers   = map[string]Opener{}
)

// Register makes a URL scheme known to [Open]. A store calls it from init. It
// panics if the scheme is taken.
func Register(scheme string, open Opener) {
	openersMu.Lock()
	defer openersMu.Unlock()
	if openers[scheme] != nil {
		panic("baton: scheme " + scheme + " is registered twice")
	}
	openers[scheme] = open
}

// Open returns a driver for the store at a URL.
func Open(ctx context.Context, rawURL string) (Driver, error) {
	// The parser's errors quote the URL, password included, so they are
	// dropped. An @ after the host is a password that ended the host early.
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || u.Scheme != "sqlite" && u.Scheme != "" && strayAt(u) {
		return nil, fmt.Errorf("%w store URL: write it as scheme://user:password@host:port/path, "+
			"with a port for every host and any of / ? # %% in the password percent-encoded", ErrInvalid)
	}
	if u.Scheme == "" || u.Opaque != "" {
		return nil, fmt.Errorf("%w store URL: it must begin with a scheme, as in redis://host:6379 or sqlite:///path/locks.db", ErrInvalid)
	}
	openersMu.RLock()
	open := openers[u.Scheme]
	openersMu.RUnlock()
	if open == nil {
		return nil, unknownScheme(u.Scheme)
	}
	return open(ctx, u)
}

func strayAt(u *url.URL) bool {
	firstKey, _, _ := strings.Cut(u.RawQuery, "=")
	return strings.Contains(u.EscapedPath()+firstKey+u.Fragment, "@")
}

// packages names the package that registers each of baton's own schemes.
var packages = map[string]string{
	"memory": "memstore", "sqlite": "sqlitestore", "mysql": "mysqlstore", "mariadb": "mysqlstore",
	"postgres": "pgstore", "postgresql": "pgstore", "zookeeper": "zkstore", "etcd": "etcdstore",
	"redis": "redisstore", "redis+sentinel": "redisstore", "redis+cluster": "redisstore",
	"rediss": "redisstore", "rediss+sentinel": "redisstore", "rediss+cluster": "redisstore",
	"redlock": "redlock",
}

func unknownScheme(scheme string) error {
	if pkg := packages[scheme]; pkg != "" {
		return fmt.Errorf(`%w store URL: scheme %q needs import _ "github.com/baton/baton/store/%s"`, ErrInvalid, scheme, pkg)
	}
	return fmt.Errorf("%w store URL: unknown scheme %q; use sqlite, redis, redis+sentinel, redis+cluster, "+
		"redlock, postgres, mysql, zookeeper, etcd or memory", ErrInvalid, scheme)
}
