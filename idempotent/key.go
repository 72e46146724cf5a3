package idempotent

import (
	"context"
	"errors"
	"strings"

	"github.com/baton/baton/internal/httpguard"
)

const maxKey = 255

// Key returns 64 hex digits that stand for the request's caller, method, path
// and Idempotency-Key, or "" if it has no such header. Put them in a unique
// column, in the transaction that does the work: the database then refuses a
// second run even where the Guard cannot, as after a crash.
func Key(ctx context.Context) string {
	if a := httpguard.AttemptFrom(ctx); a != nil {
		return a.Key
	}
	return ""
}

// Discard keeps the response to a guarded request from being stored, so that a
// retry runs again. If the handler has written nothing, the Guard sends nothing
// either, and middleware outside it can answer. Call it from the handler's own
// goroutine. For an unguarded request it does nothing.
func Discard(ctx context.Context) {
	if a := httpguard.AttemptFrom(ctx); a != nil {
		a.Forget = true
	}
}

// parseKey reads the header's value, bare or as a quoted string. Its errors
// complete a sentence that begins with the header's name.
func parseKey(values []string) (string, error) {
	if len(values) != 1 {
		return "", errors.New("must be sent once")
	}
	key := strings.Trim(values[0], " \t")
	if rest, quoted := strings.CutPrefix(key, `"`); quoted {
		var ok bool
		if key, ok = unquote(rest); !ok {
			return "", errors.New(`must end at its closing quote, and may escape only " and \`)
		}
	}
	if key == "" || len(key) > maxKey {
		return "", errors.New("must have 1 to 255 bytes")
	}
	if strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return "", errors.New("must have no control characters")
	}
	return key, nil
}

// unquote takes what follows the opening quote.
func unquote(s string) (text string, ok bool) {
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			return b.String(), i == len(s)-1
		case '\\':
			if i++; i == len(s) || s[i] != '"' && s[i] != '\\' {
				return "", false
			}
		}
		b.WriteByte(s[i])
	}
	return "", false
}
