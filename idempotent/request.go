package idempotent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/baton/baton/internal/httpguard"
	"github.com/baton/baton/internal/runonce/results"
)

type digest = results.Digest

// A request is one that the Guard has taken charge of.
type request struct {
	*http.Request // a copy that the client cannot cancel, with the body put back

	body        []byte
	keyed, form bool

	// payload stands for the query and the body. essence is the same, but
	// without a form's boundary and the ignored fields.
	payload, essence digest

	// ids reveal nothing of the request. Requests that share one are the same.
	ids []string
	// alias is the same for a retry with a refreshed token or session. It can be empty.
	alias string
}

// key returns the value of [Key].
func (q *request) key() string {
	if !q.keyed {
		return ""
	}
	return q.ids[0]
}

// uniqueKey is the length from which a key is taken to be random, so that two
// users do not choose the same one.
const uniqueKey = 32

// A sender is who sent a request, and with which key, if any.
type sender struct{ caller, key string }

// admit returns the sender of a request to guard, or a refusal, or neither for a
// request that passes unguarded.
func (g *Guard) admit(r *http.Request) (*sender, *httpguard.Problem) {
	if !slices.Contains(g.methods, r.Method) {
		return nil, nil
	}
	var key string
	switch values := r.Header.Values(g.keyHeader); {
	case len(values) > 0:
		var err error
		if key, err = parseKey(values); err != nil {
			return nil, badRequest(fmt.Sprintf("The %s header %v.", g.keyHeader, err))
		}
	case g.requireKey:
		return nil, badRequest("This request needs an " + g.keyHeader + " header.")
	case g.dedupe == 0:
		return nil, nil
	}
	caller := g.caller(r)
	if caller == "" {
		if key != "" {
			return nil, badRequest("A request with an " + g.keyHeader + " header must say who its caller is.")
		}
		g.warn(r, "the request has no caller, so it is not guarded", nil)
		return nil, nil
	}
	return &sender{caller, key}, nil
}

// read takes charge of a copy of a request, or refuses it.
func (g *Guard) read(w http.ResponseWriter, r *http.Request, from *sender) (*request, *httpguard.Problem) {
	body, refusal := g.readBody(w, r)
	if refusal != nil {
		return nil, refusal
	}
	q := &request{Request: r, body: body, keyed: from.key != ""}
	q.Body = io.NopCloser(bytes.NewReader(body))
	if err := g.digest(q); err != nil {
		return nil, badRequest(fmt.Sprintf("The form %v.", err))
	}
	q.identify(from)
	return q, nil
}

func (g *Guard) readBody(w http.ResponseWriter, r *http.Request) ([]byte, *httpguard.Problem) {
	if r.ContentLength > int64(g.maxBody) {
		return nil, bodyTooLarge(int64(g.maxBody))
	}
	if r.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(g.limitReading(w, r, http.MaxBytesReader(nil, r.Body, int64(g.maxBody))))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, bodyTooLarge(over.Limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.Header().Set("Connection", "close") // or the server would wait for the rest
		return nil, &httpguard.Problem{Status: http.StatusRequestTimeout, Detail: "The request's body did not arrive in full within its time."}
	}
	if err != nil {
		return nil, badRequest("The request's body did not arrive in full.")
	}
	if len(body) == 0 && r.ContentLength > 0 {
		// Going on would make all of this caller's requests the same.
		g.warn(r, "the body was read before the guard; put the guard in front of what reads it", nil)
		return nil, &misconfigured
	}
	return body, nil
}

// digest and identify are part of the stored format: instances that disagree on
// them do not recognise each other's requests.
func (g *Guard) digest(q *request) error {
	content, query := q.body, [][]byte{[]byte(q.URL.RawQuery)}
	if g.fingerprint != nil {
		content, query = g.fingerprint(q.withBody(), q.body), nil
	}
	sum := func(parts ...[]byte) digest { return results.Hash(append(parts, query...)...) }
	content, isJSON := canonicalJSON(content)
	q.payload = sum(content)
	q.essence = q.payload
	if isJSON && len(g.ignored) > 0 {
		q.essence = sum(without(content, g.ignored))
	}
	if isJSON || g.fingerprint != nil {
		return nil
	}
	parts, err := formParts(q.Header, q.body)
	if parts != nil {
		q.essence, q.form = sum(parts...), true
	}
	return err
}

// identify gives a request one ID. If it has no key and some of its fields are ignored,
// it gets a second for its whole payload, which an instance without IgnoreField looks for.
func (q *request) identify(from *sender) {
	// A router may have cut a prefix off the URL, so the path as sent counts too.
	sent, _, _ := strings.Cut(q.RequestURI, "?")
	parts := [][]byte{[]byte(from.caller), []byte(q.Method), []byte(sent), []byte(q.URL.EscapedPath()), []byte(from.key)}
	if q.keyed {
		q.ids = []string{results.Hash(parts...).String()}
		if len(from.key) < uniqueKey {
			return
		}
		if rest := withoutCredentials(from.caller, q.Request); rest != from.caller {
			parts[0] = []byte(rest)
			q.alias = results.Hash(append(parts, q.essence[:])...).String()
		}
		return
	}
	q.ids = []string{results.Hash(append(parts, q.essence[:])...).String()}
	if q.payload != q.essence && !q.form {
		q.ids = append(q.ids, results.Hash(append(parts, q.payload[:])...).String())
	}
}

// withBody returns a copy with a reader of its own, so that a user's function
// that reads it takes nothing from the handler.
func (q *request) withBody() *http.Request {
	r := q.WithContext(q.Context())
	r.Body = io.NopCloser(bytes.NewReader(q.body))
	return r
}

func badRequest(detail string) *httpguard.Problem {
	return &httpguard.Problem{Status: http.StatusBadRequest, Detail: detail}
}

func bodyTooLarge(limit int64) *httpguard.Problem {
	return &httpguard.Problem{Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("The request's body is over the limit of %d bytes.", limit)}
}
