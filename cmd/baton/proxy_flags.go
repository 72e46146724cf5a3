package main

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton/cmd/baton/internal/proxy"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/internal/httpguard"
)

type proxyFlags struct {
	listen, upstream, caller, scope          string
	metrics, responses, keyHeader            string
	dedupe, methods, ignore, origins         []string
	storeOnly                                []string
	logFile                                  string
	drainDelay                               time.Duration
	keep, dedupeFor, wait, ttl               time.Duration
	upstreamTimeout, clientTimeout, drain    time.Duration
	maxBody, maxResponse, maxInFlight        int
	requireKey, storeErrors, retryUnanswered bool
	replayCookies                            bool
}

func (f *proxyFlags) define(cmd *cobra.Command) {
	f.keep, f.dedupeFor, f.ttl = 24*time.Hour, 10*time.Second, defaultTTL
	f.upstreamTimeout, f.clientTimeout, f.drain = time.Minute, 30*time.Second, 20*time.Second
	f.drainDelay = 5 * time.Second

	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.listen, "listen", "", "serve on this `ADDR`, such as :8080")
	flags.StringVar(&f.upstream, "upstream", "", "the service's `URL`")
	flags.StringVar(&f.caller, "caller", "", "`WHO` sent a request: header:NAME, cookie:NAME or none")
	flags.StringArrayVar(&f.dedupe, "dedupe", nil, "under this `PATH`, also guard requests without a key (repeatable)")
	durationVar(flags, &f.dedupeFor, "dedupe-for", "", "how long to replay a request without a key")
	durationVar(flags, &f.keep, "keep", "", "how long to replay a request with a key")
	flags.StringVar(&f.keyHeader, "key-header", "Idempotency-Key", "the `NAME` of the header that carries the key")
	flags.StringArrayVar(&f.ignore, "ignore-field", nil, "leave the body's field at this `JSON-POINTER` out of the comparison (repeatable)")
	flags.BoolVar(&f.requireKey, "require-key", false, "answer 400 to a request without a key")
	flags.StringSliceVar(&f.methods, "methods", []string{http.MethodPost, http.MethodPatch}, "the methods to guard")
	durationVar(flags, &f.wait, "wait", "w", "how long a duplicate waits for the first response before it gets 409")
	flags.IntVar(&f.maxBody, "max-body", 1<<20, "the largest guarded request body, in `BYTES`")
	flags.IntVar(&f.maxResponse, "max-response", 1<<20, "the largest response body to store, in `BYTES`")
	flags.IntVar(&f.maxInFlight, "max-in-flight", 256, "answer 503 to a guarded request while `N` others are in progress")
	flags.StringSliceVar(&f.origins, "allow-origin", nil, "let pages on this `ORIGIN` read the proxy's own answers (repeatable)")
	flags.BoolVar(&f.replayCookies, "replay-cookies", false, "also store and replay the cookies that the upstream sets")
	flags.BoolVar(&f.storeErrors, "store-errors", false, "also replay the upstream's 5xx, 408 and 429 answers")
	flags.StringSliceVar(&f.storeOnly, "store-only", nil, "replay only these `STATUSES`, such as 2xx,402")
	flags.BoolVar(&f.retryUnanswered, "retry-unanswered", false, "forward the retry of a request that the upstream may have processed")
	flags.StringVar(&f.scope, "scope", "", "a `NAME` that keeps this service's requests apart from others in the store")
	flags.StringVar(&f.responses, "responses", "", "keep responses in the store at this `URL` (default the lock's store)")
	durationVar(flags, &f.ttl, "ttl", "", "the lease: how long a dead proxy blocks a retry")
	durationVar(flags, &f.upstreamTimeout, "upstream-timeout", "", "how long the upstream may take")
	durationVar(flags, &f.clientTimeout, "client-timeout", "", "how long a client may stall")
	durationVar(flags, &f.drainDelay, "drain-delay", "", "how long to go on accepting after SIGTERM, while load balancers learn of it")
	durationVar(flags, &f.drain, "drain", "", "how long requests may go on after that")
	flags.StringVar(&f.logFile, "log", "", "append a JSON line to this `FILE` for each guarded request; - is stderr")
	flags.StringVar(&f.metrics, "metrics", "", "serve /metrics, /livez, /readyz and /healthz on this `ADDR`")
}

// config checks what package idempotent does not.
func (f *proxyFlags) config(given func(flag string) bool) (c proxy.Config, err error) {
	if err := refuseStrayCharacters("--scope", f.scope); err != nil {
		return c, err
	}
	switch {
	case given("scope") && f.scope == "":
		return c, usagef("--scope is empty, so this proxy would not see the requests of those that have one; give a name, or leave it out")
	case given("responses") && strings.TrimSpace(f.responses) == "":
		return c, usagef("--responses is empty, so this proxy would not see the responses that others keep there; give a URL, or leave it out")
	case f.listen == "":
		return c, usagef("--listen is missing; give an address such as :8080")
	case f.requireKey && len(f.dedupe) > 0:
		return c, usagef("--dedupe is for requests without a key, which --require-key refuses; use one of them")
	case f.storeErrors && f.storeOnly != nil:
		return c, usagef("--store-only says all that is stored; add 5xx,408,429 to it in place of --store-errors")
	case f.upstreamTimeout == 0 || f.clientTimeout == 0 || f.dedupeFor == 0:
		return c, usagef("--upstream-timeout, --client-timeout and --dedupe-for must be above zero")
	}
	c = proxy.Config{
		DedupeFor: f.dedupeFor, RetryUnanswered: f.retryUnanswered,
		UpstreamTimeout: f.upstreamTimeout, ClientTimeout: f.clientTimeout,
		Options: []idempotent.Option{
			idempotent.Keep(f.keep), idempotent.Wait(f.wait), idempotent.Methods(f.methods...),
			idempotent.MaxBody(f.maxBody), idempotent.MaxResponse(f.maxResponse), idempotent.MaxInFlight(f.maxInFlight),
			idempotent.KeyHeader(f.keyHeader), idempotent.IgnoreField(f.ignore...), idempotent.AllowOrigin(f.origins...),
		},
	}
	if f.requireKey {
		c.Options = append(c.Options, idempotent.RequireKey())
	}
	if f.storeErrors {
		c.Options = append(c.Options, idempotent.StoreErrors())
	}
	if f.storeOnly != nil {
		stored, err := proxyStatuses(f.storeOnly)
		if err != nil {
			return c, err
		}
		c.Options = append(c.Options, idempotent.StoreIf(func(status int) bool { return slices.Contains(stored, status) }))
	}
	if f.replayCookies {
		c.Options = append(c.Options, idempotent.ReplayCookies())
	}
	if c.Origins, err = httpguard.ParseOrigins(f.origins); err != nil {
		return c, usagef("--allow-origin: %w", err)
	}
	for _, text := range f.dedupe {
		root, err := proxyPath(text)
		if err != nil {
			return c, err
		}
		c.DedupePaths = append(c.DedupePaths, root)
	}
	if c.Upstream, err = proxyUpstream(f.upstream); err != nil {
		return c, err
	}
	caller, err := proxyCaller(f.caller)
	c.Caller = proxyScoped(f.scope, caller)
	return c, err
}

var statusOrClass = regexp.MustCompile(`^[2-5](\d\d|xx)$`)

// proxyStatuses reads --store-only. Below 500, a class leaves out what is not stored by
// default, so that 4xx does not make a 401 or a 429 final.
func proxyStatuses(list []string) (statuses []int, _ error) {
	for _, text := range list {
		item := strings.ToLower(strings.TrimSpace(text))
		if !statusOrClass.MatchString(item) {
			return nil, usagef("--store-only %q: give statuses from 200 to 599 or their classes, such as 2xx,402", text)
		}
		for status := 200; status < 600; status++ {
			digits := strconv.Itoa(status)
			if item == digits || item == digits[:1]+"xx" && (status >= 500 || httpguard.Final(status)) {
				statuses = append(statuses, status)
			}
		}
	}
	if len(statuses) == 0 || slices.Min(statuses) >= 400 {
		return nil, usagef("--store-only names no status of success, so every duplicate of an order would be forwarded; add 2xx")
	}
	return statuses, nil
}

// proxyPath refuses patterns and lists, which would match nothing and so leave
// requests unguarded without a sign. Requests' paths are compared decoded.
func proxyPath(text string) (string, error) {
	root, err := url.PathUnescape(strings.TrimSpace(text))
	if err != nil || !strings.HasPrefix(root, "/") || strings.ContainsAny(text, "*?{<,") || strings.Contains(text, "/:") {
		return "", usagef("--dedupe %q: give one plain path that begins with /, and no pattern; it covers all paths below it", text)
	}
	return path.Clean(root), nil
}

// proxyUpstream does not quote the URL in its error, since it may hold a password.
func proxyUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err == nil && u.Port() != "" {
		_, err = strconv.ParseUint(u.Port(), 10, 16)
	}
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, usagef("--upstream: give a URL such as http://127.0.0.1:3000, without user, query or fragment")
	}
	return u, nil
}

func proxyCaller(text string) (func(*http.Request) string, error) {
	kind, name, _ := strings.Cut(text, ":")
	kind, name = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)
	token := (&http.Cookie{Name: name}).Valid() == nil // headers' names follow the same rule
	switch {
	case kind == "none" && name == "":
		return idempotent.Anonymous, nil
	case kind == "header" && token:
		return idempotent.ByHeader(name), nil
	case kind == "cookie" && token:
		return idempotent.ByCookie(name), nil
	}
	return nil, usagef("--caller: say how to tell users apart, so that none gets another's response: header:NAME, cookie:NAME or none")
}

func proxyScoped(scope string, caller func(*http.Request) string) func(*http.Request) string {
	return func(r *http.Request) string {
		who := caller(r)
		if who == "" || scope == "" {
			return who
		}
		return scope + "\x00" + who // no argument can hold a NUL
	}
}
