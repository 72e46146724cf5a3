package proxy

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"maps"
	"mime"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/httpguard"
)

const (
	keyHeader      = "Baton-Request-Key"
	connectTimeout = 10 * time.Second
)

var unreachable = httpguard.Problem{Status: http.StatusBadGateway,
	Detail: "The upstream service could not be reached, so the request was not processed."}

func unanswered(timedOut bool) httpguard.Problem {
	if timedOut {
		return httpguard.Problem{Status: http.StatusGatewayTimeout,
			Detail: "The upstream service did not answer in time. It may have processed the request."}
	}
	return httpguard.Problem{Status: http.StatusBadGateway,
		Detail: "The upstream service's answer did not arrive in full. It may have processed the request."}
}

// newTransports returns a pooled transport, and one for requests that must not be
// sent twice. The second uses each connection once, for two reasons. When a reused one
// fails, net/http silently resends a request that has an Idempotency-Key and no
// body. And an upstream that closes an idle one just as a request is sent cannot
// be told from one that crashed in the middle of it.
func newTransports(timeout time.Duration) (pooled, single *http.Transport) {
	single = &http.Transport{
		DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: timeout,
		DisableCompression:    true,
		Protocols:             new(http.Protocols),
	}
	single.Protocols.SetHTTP1(true)
	pooled = single.Clone()
	single.DisableKeepAlives = true
	pooled.IdleConnTimeout, pooled.MaxIdleConnsPerHost = idleTimeout, 256
	return pooled, single
}

// An exchange is one request's trip to the upstream.
type exchange struct {
	*Proxy
	attempt   *httpguard.Attempt // nil if the request is not guarded
	connected atomic.Bool        // from here on the upstream may have acted
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	x := &exchange{Proxy: p, attempt: httpguard.AttemptFrom(r.Context())}
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { x.connected.Store(true) },
	})
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	relay := &httputil.ReverseProxy{Rewrite: x.rewrite, ErrorHandler: x.fail, ErrorLog: p.errorLog()}
	relay.Transport = p.single
	relay.ModifyResponse = func(answer *http.Response) error {
		if x.attempt != nil && answer.StatusCode == http.StatusGatewayTimeout {
			x.attempt.InDoubt = true // a gateway gave up, and the service behind it may not have
		}
		if x.attempt == nil && isEventStream(answer) {
			stop := context.AfterFunc(p.draining, hangUp)
			context.AfterFunc(ctx, func() { stop() })
		}
		// Otherwise net/http guesses a type that the upstream did not send. It
		// cannot be done sooner, since relaying a 1xx answer clears the header.
		w.Header()["Content-Type"] = nil
		return nil
	}
	if x.attempt == nil {
		if relay.FlushInterval = -1; !isKeyedWrite(r) {
			relay.Transport = p.pooled
		}
		relay.ServeHTTP(w, r.WithContext(ctx))
		return
	}

	// Hanging up on the upstream would undo nothing, so even after the loss
	// of the lock its answer is awaited, and stored if it is the first.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.config.UpstreamTimeout)
	defer cancel()
	defer context.AfterFunc(p.running, cancel)()
	defer func() {
		if !x.attempt.Whole { // ReverseProxy panics when a body breaks off
			x.settle(unanswered(errors.Is(ctx.Err(), context.DeadlineExceeded)))
		}
	}()
	relay.ServeHTTP(w, r.WithContext(ctx))
	x.attempt.Whole = true
}

// isEventStream reports an answer that has no end, and whose client connects again by
// itself. A stream that answers a POST is neither.
func isEventStream(answer *http.Response) bool {
	kind, _, _ := mime.ParseMediaType(answer.Header.Get("Content-Type"))
	return answer.Request.Method == http.MethodGet && kind == "text/event-stream"
}

// isKeyedWrite reports a request that net/http would resend only because it has a
// key, which the upstream may know nothing of.
func isKeyedWrite(r *http.Request) bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	}
	return r.Header["Idempotency-Key"] != nil || r.Header["X-Idempotency-Key"] != nil
}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(x.config.Upstream)
	r.Out.Host, r.Out.URL.RawQuery = r.In.Host, r.In.URL.RawQuery

	// What a load balancer in front has said must reach the upstream as before.
	r.Out.Header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
	r.SetXForwarded()
	for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			r.Out.Header[name] = values
		}
	}

	// The proxy's own server has answered that, or does when the body is read.
	r.Out.Header.Del("Expect")

	maps.DeleteFunc(r.Out.Header, isKeyHeader)
	maps.DeleteFunc(r.Out.Trailer, isKeyHeader)
	if x.attempt != nil && x.attempt.Key != "" {
		r.Out.Header.Set(keyHeader, x.attempt.Key)
	}

	// net/http sends a body together with the header only if it can see that the
	// body is in memory, which ReverseProxy's wrapper hides. An upstream that closes
	// with a late body unread resets the connection, and cuts its own answer short.
	if x.attempt != nil && r.Out.Body != nil {
		r.Out.Body = r.In.Body
	}

	// A tunnel cannot be replayed, and one that carries HTTP/2 would take the
	// client's later requests past the guard.
	if x.attempt != nil || strings.Contains(strings.ToLower(r.Out.Header.Get("Upgrade")), "h2c") {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
}

// isKeyHeader also matches underscores, which CGI and WSGI read as hyphens.
func isKeyHeader(name string, _ []string) bool {
	return strings.EqualFold(strings.ReplaceAll(name, "_", "-"), keyHeader)
}

// fail answers when the upstream has sent no status.
func (x *exchange) fail(w http.ResponseWriter, r *http.Request, err error) {
	answer := unreachable
	if x.connected.Load() {
		answer = unanswered(errors.Is(err, context.DeadlineExceeded))
	}
	if x.attempt != nil {
		x.settle(answer)
		answer.Key = x.attempt.Key
	}
	if x.attempt != nil || r.Context().Err() == nil { // a client that hangs up is no news
		x.config.Log.Warn("no answer from the upstream", "method", r.Method, "path", r.URL.EscapedPath(),
			"sent", x.connected.Load(), "error", err)
	}
	x.config.Origins.Allow(w.Header(), r)
	answer.ServeHTTP(w, r)
}

// settle decides what the retry of a failed, guarded exchange gets.
func (x *exchange) settle(answer httpguard.Problem) {
	switch {
	case !x.connected.Load():
		x.attempt.NoEffect = true
	case x.config.RetryUnanswered:
		x.attempt.Failed, x.attempt.InDoubt = true, true
	default:
		x.attempt.Instead = new(answer.For(x.attempt.Key))
	}
}

func (p *Proxy) errorLog() *log.Logger {
	return slog.NewLogLogger(p.config.Log.Handler(), slog.LevelWarn)
}
