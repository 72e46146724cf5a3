package driver

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"

	"github.com/baton/baton/internal/rawurl"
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

// Open returns a driver for the store at a URL. baton's own stores also take the
// forms that their clients and common frameworks use; see docs/addresses.md.
func Open(ctx context.Context, rawURL string) (Driver, error) {
	text := strings.TrimSpace(rawURL)
	written, _, _ := strings.Cut(strings.ToLower(text), ":")
	split := rawurl.Split(text)
	scheme := split.Scheme
	if scheme != "" && !split.Bare && opener(written) != nil {
		scheme = written // another driver may have registered what is an alias to baton
	}
	if rawurl.Taken(scheme) {
		return opener(scheme)(ctx, &url.URL{Scheme: scheme, Opaque: text})
	}
	if scheme != written && packages[scheme] != "" && opener(scheme) == nil {
		return nil, unknownScheme(scheme)
	}
	u, ok := rawurl.Parse(text)
	if !ok {
		return nil, fmt.Errorf("%w store URL: %s", ErrInvalid, rawurl.Advice)
	}
	if u.Scheme == "" || u.Opaque != "" || rawurl.Taken(u.Scheme) {
		return nil, fmt.Errorf("%w store URL: it must begin with a scheme, as in redis://host:6379 or sqlite:///path/locks.db", ErrInvalid)
	}
	open := opener(u.Scheme)
	if open == nil {
		return nil, unknownScheme(u.Scheme)
	}
	return open(ctx, u)
}

func opener(scheme string) Opener {
	openersMu.RLock()
	defer openersMu.RUnlock()
	return openers[scheme]
}

// packages names the package that registers each of baton's own schemes.
var packages = map[string]string{
	"memory": "memstore", "sqlite": "sqlitestore", "mysql": "mysqlstore", "mariadb": "mysqlstore",
	"postgres": "pgstore", "postgresql": "pgstore", "zookeeper": "zkstore", "etcd": "etcdstore",
	"redis": "redisstore", "redis+sentinel": "redisstore", "redis+cluster": "redisstore",
	"rediss": "redisstore", "rediss+sentinel": "redisstore", "rediss+cluster": "redisstore",
	"redis+unix": "redisstore", "redlock": "redlock", "k8s": "kubestore", "s3": "s3store",
}

func unknownScheme(scheme string) error {
	if pkg := packages[scheme]; pkg != "" {
		return fmt.Errorf(`%w store URL: scheme %q needs import _ "github.com/baton/baton/store/%s"`, ErrInvalid, scheme, pkg)
	}
	return fmt.Errorf("%w store URL: unknown scheme %q; use sqlite, redis, redis+sentinel, redis+cluster, "+
		"redis+unix, redlock, postgres, mysql, zookeeper, etcd, k8s, s3 or memory", ErrInvalid, scheme)
}
