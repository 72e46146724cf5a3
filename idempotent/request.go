package idempotent

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/baton/baton/internal/problem"
)

type digest [sha256.Size]byte

// A request is one that the Guard has taken charge of.
type request struct {
	*http.Request // a copy that the client cannot cancel, with the body put back

	body    []byte
	keyed   bool
	id      string // equal for requests that are the same; reveals nothing of them
	payload digest
}

// admit returns a request to guard, or a refusal, or neither for a request that
// passes unguarded.
func (g *Guard) admit(r *http.Request) (*request, *problem.Problem) {
	if !slices.Contains(g.methods, r.Method) {
		return nil, nil
	}
	var key string
	switch values := r.Header.Values(keyHeader); {
	case len(values) > 0:
		var err error
		if key, err = parseKey(values); err != nil {
			return nil, badRequest(fmt.Sprintf("The %s header %v.", keyHeader, err))
		}
	case g.requireKey:
		return nil, badRequest("This request needs an " + keyHeader + " header.")
	case g.dedupe == 0:
		return nil, nil
	}
	caller := g.caller(r)
	if caller == "" {
		if key != "" {
			return nil, badRequest("A request with an " + keyHeader + " header must say who its caller is.")
		}
		g.warn(r, "the request has no caller, so it is not guarded", nil)
		return nil, nil
	}
	body, refusal := g.readBody(r)
	if refusal != nil {
		return nil, refusal
	}
	q := &request{Request: r.WithContext(context.WithoutCancel(r.Context())), body: body, keyed: key != ""}
	q.Body = io.NopCloser(bytes.NewReader(body))
	g.identify(q, caller, key)
	return q, nil
}

func (g *Guard) readBody(r *http.Request) ([]byte, *problem.Problem) {
	if r.ContentLength > int64(g.maxBody) {
		return nil, bodyTooLarge(int64(g.maxBody))
	}
	if r.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, int64(g.maxBody)))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, bodyTooLarge(over.Limit)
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

// identify is part of the stored format: instances that disagree on it do not
// recognise each other's requests.
func (g *Guard) identify(q *request, caller, key string) {
	if g.fingerprint != nil {
		q.payload = hash(canonical(g.fingerprint(q.withBody(), q.body)))
	} else {
		q.payload = hash(canonical(q.body), []byte(q.URL.RawQuery))
	}
	// A router may have cut a prefix off the URL, so the path as sent counts too.
	sent, _, _ := strings.Cut(q.RequestURI, "?")
	parts := [][]byte{[]byte(caller), []byte(q.Method), []byte(sent), []byte(q.URL.EscapedPath()), []byte(key)}
	if !q.keyed {
		parts = append(parts, q.payload[:])
	}
	id := hash(parts...)
	q.id = hex.EncodeToString(id[:])
}

// withBody returns a copy with a reader of its own, so that a user's function
// that reads it takes nothing from the handler.
func (q *request) withBody() *http.Request {
	r := q.WithContext(q.Context())
	r.Body = io.NopCloser(bytes.NewReader(q.body))
	return r
}

// hash puts each part's length before it, so that no two lists run together.
func hash(parts ...[]byte) digest {
	h := sha256.New()
	for _, part := range parts {
		h.Write(binary.AppendUvarint(nil, uint64(len(part))))
		h.Write(part)
	}
	return digest(h.Sum(nil))
}

func badRequest(detail string) *problem.Problem {
	return &problem.Problem{Status: http.StatusBadRequest, Detail: detail}
}

func bodyTooLarge(limit int64) *problem.Problem {
	return &problem.Problem{Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("The request's body is over the limit of %d bytes.", limit)}
}
