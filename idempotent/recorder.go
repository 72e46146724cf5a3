package idempotent

import (
	"bufio"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A recorder is the handler's ResponseWriter. It holds the response back until
// finish, so that a client that has its answer finds it stored and the lock
// free. Only a flush, or a body too large to hold, sends some of it sooner.
//
// It hides the errors of a client that has gone: the handler must run to its
// end, and the retry needs the whole response.
type recorder struct {
	client http.ResponseWriter
	limit  int

	outer  http.Header // as the middleware outside the Guard left it
	header http.Header // the handler's
	frozen http.Header // the handler's when it set the status
	status int
	began  time.Time // when it set the status

	body     []byte // all of it, or once tooLarge only what is unsent
	sent     int    // bytes of body
	started  bool   // the client was sent the status
	tooLarge bool
}

func newRecorder(client http.ResponseWriter, limit int) *recorder {
	return &recorder{client: client, limit: limit, outer: client.Header().Clone(), header: client.Header().Clone()}
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	switch {
	case r.status != 0:
	case status < 100 || status > 999 || status == http.StatusSwitchingProtocols:
		panic(fmt.Sprintf("idempotent: a guarded handler cannot answer with status %d", status))
	case status < 200:
		r.show(r.header)
		r.client.WriteHeader(status)
		r.show(r.outer)
	default:
		r.status, r.frozen, r.began = status, r.header.Clone(), time.Now()
	}
}

func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	r.tooLarge = r.tooLarge || len(r.body)+len(p) > r.limit
	if !r.tooLarge || len(p) == 0 {
		r.body = append(r.body, p...)
		return len(p), nil
	}
	// The last byte stays, or a Content-Length could complete the response.
	r.send()
	_, _ = r.client.Write(p[:len(p)-1])
	r.body, r.sent = append(r.body[:0], p[len(p)-1]), 0
	return len(p), nil
}

func (r *recorder) Flush() {
	r.send()
	_ = http.NewResponseController(r.client).Flush()
}

// Unwrap lets an [http.ResponseController] set deadlines.
func (r *recorder) Unwrap() http.ResponseWriter { return r.client }

// Hijack keeps an [http.ResponseController] from going round the recorder.
func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, fmt.Errorf("idempotent: a guarded request cannot be hijacked: %w", http.ErrNotSupported)
}

// send passes on what the handler has written so far.
func (r *recorder) send() {
	if !r.started {
		r.WriteHeader(http.StatusOK)
		r.show(r.frozen)
		r.client.WriteHeader(r.status)
		r.started = true
	}
	if r.sent < len(r.body) {
		_, _ = r.client.Write(r.body[r.sent:])
		r.sent = len(r.body)
	}
}

// finish sends the rest of the response, and its trailers.
func (r *recorder) finish() {
	r.send()
	for _, list := range r.frozen["Trailer"] {
		for name := range strings.SplitSeq(list, ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			r.client.Header()[name] = r.header[name]
		}
	}
	for name, values := range r.header {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			r.client.Header()[name] = values
		}
	}
}

func (r *recorder) show(h http.Header) {
	clear(r.client.Header())
	maps.Copy(r.client.Header(), h.Clone())
}

const setCookie = "Set-Cookie"

// unstored headers are about one connection, one moment or one browser.
var unstored = []string{setCookie, "Date", "Connection", "Trailer"}

// record leaves out the headers of outer middleware, such as a request ID,
// since that runs again for a replay.
func (r *recorder) record(withCookies bool) *record {
	r.WriteHeader(http.StatusOK)
	changed := http.Header{}
	for name := range r.outer {
		if _, kept := r.frozen[name]; !kept {
			changed[name] = nil
		}
	}
	for name, values := range r.frozen {
		if before, had := r.outer[name]; !had || !slices.Equal(before, values) {
			changed[name] = values
		}
	}
	maps.DeleteFunc(changed, func(name string, _ []string) bool {
		return slices.Contains(unstored, http.CanonicalHeaderKey(name))
	})
	for _, cookie := range r.frozen[setCookie] {
		if withCookies && !slices.Contains(r.outer[setCookie], cookie) {
			changed.Add(setCookie, cookie)
		}
	}
	return &record{status: r.status, header: changed, body: r.body}
}
