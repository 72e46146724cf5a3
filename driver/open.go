package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton/internal/opening"
	"github.com/baton/baton/internal/rawurl"
)

// An Opener connects to the store at a URL and checks that it answers. The
// scheme is in lower case. The context bounds the opening only.
type Opener func(ctx context.Context, u *url.URL) (Driver, error)

// A registration is what Register has recorded for a scheme.
type registration struct {
	open   Opener
	unread bool // the store reads the text of its addresses itself
}

var (
	registryMu sync.RWMutex
	registry   = map[string]registration{}
)

// Register makes a URL scheme known to [Open]. A store calls it from init. It
// panics if the scheme is taken.
func Register(scheme string, open Opener) {
	scheme, unread := strings.CutPrefix(scheme, rawurl.Unread)
	registryMu.Lock()
	defer registryMu.Unlock()
	if registry[scheme].open != nil {
		panic("baton: scheme " + scheme + " is registered twice")
	}
	registry[scheme] = registration{open, unread}
}

// Open returns a driver for the store at a URL. baton's own stores also take the
// forms that their clients and common frameworks use; see docs/addresses.md.
//
// One attempt may take ten seconds. A store that answers with [NotNow] is asked
// again, for as long as ctx allows.
func Open(ctx context.Context, rawURL string) (Driver, error) {
	patience := opening.Of(ctx)
	d, err := openOnce(ctx, rawURL)
	for own := 100 * time.Millisecond; ; own = min(2*own, 2*time.Second) {
		notNow, ok := errors.AsType[*NotNow](err)
		if !ok {
			return d, err
		}
		pause := max(notNow.After, own-rand.N(own/2)) // clients that were turned away together come back apart
		if !patience.Until.IsZero() {
			left := time.Until(patience.Until)
			if left <= max(notNow.After, 50*time.Millisecond) {
				return nil, err
			}
			pause = max(notNow.After, min(pause, left/2))
		}
		if patience.Tell != nil {
			patience.Tell(err)
			patience.Tell = nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, err
		}
		said := err
		if d, err = openOnce(ctx, rawURL); err != nil && ctx.Err() != nil {
			return nil, said
		}
	}
}

func openOnce(ctx context.Context, rawURL string) (Driver, error) {
	ctx, cancel := context.WithTimeout(ctx, opening.Timeout)
	defer cancel()
	text := strings.TrimSpace(rawURL)
	written, _, _ := strings.Cut(strings.ToLower(text), ":")
	split := rawurl.Split(text)
	scheme := split.Scheme
	if scheme != "" && !split.Bare && registered(written).open != nil {
		scheme = written // another driver may have registered what is an alias to baton
	}
	store := registered(scheme)
	if store.unread {
		return store.open(ctx, &url.URL{Scheme: scheme, Opaque: text})
	}
	if scheme != written && packages[scheme] != "" && store.open == nil {
		return nil, unknownScheme(scheme)
	}
	u, ok := rawurl.Parse(text)
	if !ok {
		return nil, fmt.Errorf("%w store URL: %s", ErrInvalid, rawurl.Advice)
	}
	if store = registered(u.Scheme); u.Scheme == "" || u.Opaque != "" || store.unread {
		return nil, fmt.Errorf("%w store URL: it must begin with a scheme, as in redis://host:6379 or sqlite:///path/locks.db", ErrInvalid)
	}
	if store.open == nil {
		return nil, unknownScheme(u.Scheme)
	}
	return store.open(ctx, u)
}

func registered(scheme string) registration {
	registryMu.RLock()
	defer registryMu.RUnlock()
	return registry[scheme]
}

// packages names the package that registers each of baton's own schemes. The
// registry cannot, since it knows only the stores that the program imports.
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
	return fmt.Errorf("%w store URL: unknown scheme %q; use one of %s", ErrInvalid, scheme, strings.Join(slices.Sorted(maps.Keys(packages)), ", "))
}
