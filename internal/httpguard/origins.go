package httpguard

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Origins are those whose pages may read the guard's answers, as browsers spell
// them, or "*".
type Origins []string

// ParseOrigins reads origins as people write them.
func ParseOrigins(texts []string) (Origins, error) {
	var origins Origins
	for _, text := range texts {
		origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
		if origin != "*" {
			u, err := url.Parse(origin)
			if err != nil || u.Hostname() == "" || origin != u.Scheme+"://"+u.Host || strings.ContainsAny(origin, "*,") {
				return nil, fmt.Errorf("give an origin such as https://shop.example, with no user, path or pattern, or else %q", "*")
			}
			origin = strings.TrimSuffix(origin, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
		}
		origins = append(origins, origin)
	}
	return origins, nil
}

// Allow adds to the header of an answer what lets r's page read it.
func (o Origins) Allow(h http.Header, r *http.Request) {
	const allowOrigin = "Access-Control-Allow-Origin"
	if len(o) == 0 {
		return
	}
	h.Add("Vary", "Origin")
	switch origin := r.Header.Get("Origin"); {
	case origin == "":
		return
	case origin != "*" && slices.Contains(o, origin):
		h.Set(allowOrigin, origin)
		h.Set("Access-Control-Allow-Credentials", "true")
	case !slices.Contains(o, "*"):
		return
	case h.Get(allowOrigin) != origin: // a replay may allow more already
		h.Set(allowOrigin, "*")
	}
	h.Add("Access-Control-Expose-Headers", "Retry-After, Idempotent-Replayed")
}
