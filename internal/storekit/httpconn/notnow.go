package httpconn

import (
	"net/http"
	"strconv"
	"time"

	"github.com/baton/baton/driver"
)

// maxRetryAfter bounds the pause that a server can ask for, so that one wrong header does not stop a client for hours.
const maxRetryAfter = time.Minute

// NotNow returns err as a [driver.NotNow] if a response with this status and
// header turns the request away for the moment: 429 or 503. Otherwise it returns err.
func NotNow(status int, h http.Header, err error) error {
	if status != http.StatusTooManyRequests && status != http.StatusServiceUnavailable {
		return err
	}
	return &driver.NotNow{After: retryAfter(h), Err: err}
}

// retryAfter reads Retry-After, in seconds or as a date. A date counts from
// the response's own Date, since the two clocks may differ.
func retryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 64); err == nil {
		return time.Duration(min(seconds, uint64(maxRetryAfter/time.Second))) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}
