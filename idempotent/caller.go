package idempotent

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// ByHeader tells callers apart by a request header, such as Authorization. A
// user ID is better: a retry with a refreshed token is another caller's, so it never
// gets the first response. If its key has 32 bytes or more it gets 422, and does not run.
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

// withoutCredentials returns what is left of a caller, such as a tenant or the proxy's
// scope, without r's Authorization header and cookies, which can change between two tries.
func withoutCredentials(caller string, r *http.Request) string {
	authorization := ByHeader("Authorization")(r)
	_, token, _ := strings.Cut(authorization, " ")
	credentials := []string{authorization, token}
	cookies := map[string][]string{}
	for _, cookie := range r.Cookies() {
		cookies[cookie.Name] = append(cookies[cookie.Name], cookie.Value)
	}
	for _, values := range cookies {
		credentials = append(credentials, joinAll(values))
	}
	slices.SortFunc(credentials, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })

	const tooLongForChance = 16 // a short cookie can be part of a user's ID by accident
	for _, credential := range credentials {
		if len(credential) >= tooLongForChance {
			caller = strings.Replace(caller, credential, "", 1)
		} else if caller == credential || strings.HasSuffix(caller, "\x00"+credential) {
			caller = strings.TrimSuffix(caller, credential)
		}
	}
	return caller
}
