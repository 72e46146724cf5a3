// Package proxy is the reverse proxy behind "baton proxy": package idempotent in
// front of a service in any language.
package proxy

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/internal/httpguard"
)

// A Config describes a Proxy.
type Config struct {
	Upstream *url.URL
	Caller   func(*http.Request) string
	Options  []idempotent.Option
	Log      *slog.Logger
	Record   func(LogEntry) // nil for no log of requests

	// Origins may read the answers that stand in for the upstream's.
	Origins httpguard.Origins

	// Requests without a key are guarded only under DedupePaths, which are
	// clean and absolute, and are replayed for DedupeFor.
	DedupePaths []string
	DedupeFor   time.Duration

	// UpstreamTimeout bounds the whole of a guarded exchange, and the wait for
	// the response's header in any other.
	UpstreamTimeout time.Duration

	// ClientTimeout bounds the reading of a request's header and of a small guarded
	// body, and each stall in sending a body or taking a response.
	ClientTimeout time.Duration

	// RetryUnanswered forwards the retry of a request that the upstream may
	// have carried out.
	RetryUnanswered bool
}

// A Proxy is an http.Handler.
type Proxy struct {
	config         Config
	locker         *baton.Locker
	keyed, deduped http.Handler
	pooled, single *http.Transport

	// running ends when a drain gives up on the requests that are left.
	running context.Context
	abort   context.CancelFunc

	// draining ends when the listener closes. Serve sets it.
	draining context.Context
}

// New returns a Proxy that guards requests with locker.
func New(locker *baton.Locker, c Config) (*Proxy, error) {
	p := &Proxy{config: c, locker: locker}
	p.pooled, p.single = newTransports(c.UpstreamTimeout)
	var err error
	if p.keyed, err = p.guard(locker, 0); err != nil {
		return nil, err
	}
	if p.deduped, err = p.guard(locker, c.DedupeFor); err != nil {
		return nil, err
	}
	front := &httpguard.Front{Interrupted: unanswered(false), ClientTimeout: c.ClientTimeout}
	p.running, p.abort = context.WithCancel(front.Onto(context.Background()))
	return p, nil
}

func (p *Proxy) guard(locker *baton.Locker, dedupe time.Duration) (http.Handler, error) {
	opts := append(slices.Clip(p.config.Options), idempotent.Dedupe(dedupe), idempotent.Logger(p.config.Log))
	if p.config.RetryUnanswered {
		opts = append(opts, idempotent.RetryInterrupted())
	}
	guard, err := idempotent.New(locker, p.config.Caller, opts...)
	if err != nil {
		return nil, err
	}
	return guard.Wrap(http.HandlerFunc(p.forward)), nil
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if under(p.config.DedupePaths, r.URL.Path) {
		p.deduped.ServeHTTP(w, r)
		return
	}
	p.keyed.ServeHTTP(w, r)
}

// under compares whole segments: /orders covers /orders/7, but not /orders-old.
func under(roots []string, requested string) bool {
	requested = path.Clean("/"+requested) + "/"
	return slices.ContainsFunc(roots, func(root string) bool {
		return strings.HasPrefix(requested, strings.TrimSuffix(root, "/")+"/")
	})
}
