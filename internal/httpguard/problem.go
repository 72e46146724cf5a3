package httpguard

import (
	"encoding/json"
	"net/http"
)

// ProblemType is the media type of a Problem's body (RFC 9457).
const ProblemType = "application/problem+json"

// A Problem is an error answer. Its Detail is shown to clients.
type Problem struct {
	Status int
	Detail string
	Key    string // the request's idempotent.Key, or ""
}

// For returns the Problem as the answer to the request with this key.
func (p Problem) For(key string) Problem {
	p.Key = key
	return p
}

// Body returns the JSON document.
func (p Problem) Body() []byte {
	body, _ := json.Marshal(struct { // strings and ints always encode
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
		Key    string `json:"requestKey,omitempty"`
	}{"about:blank", http.StatusText(p.Status), p.Status, p.Detail, p.Key})
	return append(body, '\n')
}

// ServeHTTP answers with the Problem.
func (p Problem) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", ProblemType)
	w.WriteHeader(p.Status)
	_, _ = w.Write(p.Body())
}
