package proxy

import (
	"net/http"
	"time"

	"github.com/baton/baton/internal/httpguard"
)

// A LogEntry is a guarded request that has ended. It has neither caller, client's key
// nor query, since any of them can be a secret.
type LogEntry struct {
	Time    time.Time         `json:"time"`
	Method  string            `json:"method"`
	Path    string            `json:"path"`
	Outcome httpguard.Outcome `json:"outcome"`
	Status  int               `json:"status"` // zero if none was sent
	Key     string            `json:"requestKey,omitempty"`
	Millis  float64           `json:"ms"`
}

// watch logs guarded requests, also those that end in a panic. Once the proxy is leaving,
// it sends each client elsewhere after its answer, so that no request meets a closing connection.
func (p *Proxy) watch(next http.Handler, leaving func() bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := &watchedAnswer{ResponseWriter: w, leaving: leaving}
		if p.config.Record != nil {
			report, began := new(httpguard.Report), time.Now()
			r = r.WithContext(report.Onto(r.Context()))
			defer func() {
				if report.Outcome != "" {
					p.config.Record(LogEntry{
						Time: time.Now(), Method: r.Method, Path: r.URL.EscapedPath(), Outcome: report.Outcome,
						Status: answer.status, Key: report.Key, Millis: float64(time.Since(began).Microseconds()) / 1000,
					})
				}
			}()
		}
		next.ServeHTTP(answer, r)
	})
}

// A watchedAnswer relies on the proxy's handlers, which all set a status before they write.
type watchedAnswer struct {
	http.ResponseWriter
	leaving func() bool
	status  int
}

func (a *watchedAnswer) WriteHeader(status int) {
	if a.status == 0 && status >= http.StatusOK {
		a.status = status
		if a.leaving() {
			a.Header().Set("Connection", "close")
		}
	}
	a.ResponseWriter.WriteHeader(status)
}

// Unwrap lets an [http.ResponseController] flush, hijack and set deadlines.
func (a *watchedAnswer) Unwrap() http.ResponseWriter { return a.ResponseWriter }
