package idempotent

import (
	"net/http"
	"strings"
)

// ByHeader tells callers apart by a request header, such as Authorization. A
// user ID is better: a retry with a refreshed token counts as another caller's.
func ByHeader(name string) func(*http.Request) string {
	return func(r *http.Request) string { return joinAll(r.Header.Values(name)) }
}

// ByCookie tells callers apart by a cookie, such as the session's.
func ByCookie(name string) func(*http.Request) string {
	return func(r *http.Request) string {
		var values []string
		for _, cookie := range r.CookiesNamed(name) {
			values = append(values, cookie.Value)
		}
		return joinAll(values)
	}
}

// Anonymous makes all requests one caller's. Whoever sends the same key, or
// without a key the same body, then gets the first sender's response.
func Anonymous(*http.Request) string { return "\x00anonymous" }

// joinAll uses every value, since it is not known which one the handler trusts.
func joinAll(values []string) string {
	return strings.Trim(strings.Join(values, "\n"), "\n")
}
