package idempotent

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/baton/baton/internal/httpguard"
)

const maxKey = 255

// Key returns 64 hex digits that stand for the request's caller, method, path
// and Idempotency-Key, or "" if it has no such header. Put them in a unique
// column, in the transaction that does the work: the database then refuses a
// second run, so [RetryInterrupted] is safe.
func Key(ctx context.Context) string {
	if a := httpguard.AttemptFrom(ctx); a != nil {
		return a.Key
	}
	return ""
}

// Interrupted reports, in a handler under [RetryInterrupted], whether an earlier
// copy of the request was interrupted and may have taken effect.
func Interrupted(ctx context.Context) bool {
	a := httpguard.AttemptFrom(ctx)
	return a != nil && a.Again
}

// Discard says that a guarded request took no effect. Its response is not stored,
// and a retry runs again, also after [Timeout] or a lost lock. If the handler has
// written nothing, the Guard sends nothing either, and middleware outside it can
// answer. Call it from the handler's own goroutine. For an unguarded request it
// does nothing.
func Discard(ctx context.Context) {
	if a := httpguard.AttemptFrom(ctx); a != nil {
		a.NoEffect = true
	}
}

// parseKey reads the header's value, bare or as a quoted string, whose parameters
// it ignores. Its errors complete a sentence that begins with the header's name.
func parseKey(values []string) (string, error) {
	if len(values) != 1 {
		return "", errors.New("must be sent once")
	}
	key := strings.Trim(values[0], " \t")
	if rest, quoted := strings.CutPrefix(key, `"`); quoted {
		var ok bool
		if key, ok = unquote(rest); !ok {
			return "", errors.New(`must have only parameters such as ;a=1 after its closing quote, and may escape only " and \`)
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

// parameters matches what may follow an item of a structured field (RFC 9651).
var parameters = regexp.MustCompile(`^( *; *[\w.*-]+(=(%?"([^"\\]|\\["\\])*"|[^ ",;]+))?)*$`)

// unquote takes what follows the opening quote.
func unquote(s string) (text string, ok bool) {
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			return b.String(), parameters.MatchString(s[i+1:])
		case '\\':
			if i++; i == len(s) || s[i] != '"' && s[i] != '\\' {
				return "", false
			}
		}
		b.WriteByte(s[i])
	}
	return "", false
}
