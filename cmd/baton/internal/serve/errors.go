package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/baton/baton"
	"github.com/baton/baton/once"
)

var (
	errCancelled = errors.New("cancelled")
	errFailed    = errors.New("the run has failed")
	errUnknown   = errors.New("no request with this ID is open on this connection")
	errTooMany   = fmt.Errorf("a connection may have %d claims at most", maxClaims)
	errStopping  = errors.New("baton serve is stopping")
)

// codes are in the order of precedence, since an error can match several.
var codes = []struct {
	err  error
	code string
}{
	{baton.ErrLost, "lost"},
	{once.ErrNotKept, "not-kept"},
	{errStopping, "unavailable"},
	{errCancelled, "cancelled"},
	{context.Canceled, "cancelled"},
	{errFailed, "failed"},
	{errUnknown, "unknown"},
	{errTooMany, "too-many"},
	{once.ErrInterrupted, "interrupted"},
	{once.ErrMismatch, "mismatch"},
	{once.ErrInFlight, "in-flight"},
	{baton.ErrBusy, "busy"},
	{baton.ErrInvalid, "invalid"},
	{errors.ErrUnsupported, "unsupported"},
	{baton.ErrRefused, "refused"},
}

func codeOf(err error) string {
	for _, c := range codes {
		if errors.Is(err, c.err) {
			return c.code
		}
	}
	return "unavailable"
}

func (r reply) message(err error) reply {
	return r.text("message", strings.ToValidUTF8(strings.TrimPrefix(err.Error(), "baton: "), "?"))
}

// outcome adds "ok" or "error".
func (r reply) outcome(id int64, err error) reply {
	if err == nil {
		return r.begin("ok", id).end()
	}
	r = r.begin("error", id).text("code", codeOf(err))
	if busy, ok := errors.AsType[*baton.BusyError](err); ok && busy.Holder != "" {
		r = r.text("holder", strings.ToValidUTF8(busy.Holder, "?"))
	}
	return r.message(err).end()
}

// Refuse tells a client, in place of the greeting, why there is no server.
func Refuse(client io.Writer, why error) {
	_, _ = client.Write(reply(nil).outcome(0, why)) // the caller reports it too
}
