package serve

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton"
)

const (
	maxLine   = 32 << 20 // the largest result fits, with every byte escaped
	maxFields = maxNames + 20
)

var errTooLong = invalidf("line: it has more than %d bytes", maxLine)

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w %s", baton.ErrInvalid, fmt.Sprintf(format, args...))
}

// A line is a request from a client. Each field is taken from it once, and the
// first fault is kept for [line.check].
type line struct {
	verb   string
	id     int64 // zero if it cannot be read
	fields []field
	err    error
}

type field struct{ key, value string }

// readLine drops a last line that has no newline, since its sender may have died
// in the middle of it. Of a line that is too long it keeps only the verb and the ID.
func readLine(in *bufio.Reader) (line, error) {
	var text []byte
	for size := 0; ; {
		part, err := in.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return line{}, err
		}
		if size += len(part); size <= maxLine {
			text = append(text, part...)
		}
		switch {
		case err != nil:
		case size > maxLine:
			head := parse(string(text[:64]))
			return line{verb: head.verb, id: head.id, err: errTooLong}, nil
		default:
			return parse(string(text)), nil
		}
	}
}

func isSpace(r rune) bool { return r == ' ' || r == '\t' || r == '\r' || r == '\n' }

// parse returns a line with no verb for a blank one. Its errors quote no value, which can be a secret.
func parse(text string) (l line) {
	for word := range strings.FieldsFuncSeq(text, isSpace) {
		switch {
		case l.verb == "":
			l.verb = word
		case l.id == 0:
			id, err := strconv.ParseUint(word, 10, 63)
			if err != nil || id == 0 {
				l.err = invalidf("ID: it must be a number from 1 to %d", int64(math.MaxInt64))
				return l
			}
			l.id = int64(id)
		default:
			if l.err = l.add(word); l.err != nil {
				return l
			}
		}
	}
	if l.verb != "" && l.id == 0 {
		l.err = invalidf("line: write it as VERB ID [KEY=VALUE...]")
	}
	return l
}

func (l *line) add(word string) error {
	key, raw, ok := strings.Cut(word, "=")
	value, err := url.PathUnescape(raw)
	switch {
	case !ok:
		return invalidf("field: write it as KEY=VALUE, and a space as %%20")
	case err != nil:
		return invalidf("field %.40q: each %% must be followed by two hex digits", key)
	case strings.Contains(raw, "+"):
		return invalidf("field %.40q: write a space as %%20, and a plus as %%2B", key)
	case len(l.fields) == maxFields:
		return invalidf("line: it has more than %d fields", maxFields)
	}
	l.fields = append(l.fields, field{key, value})
	return nil
}

func (l *line) refuse(format string, args ...any) {
	if l.err == nil {
		l.err = invalidf(format, args...)
	}
}

// all takes every value of a field that may be repeated.
func (l *line) all(key string) (values []string) {
	l.fields = slices.DeleteFunc(l.fields, func(f field) bool {
		if f.key == key {
			values = append(values, f.value)
		}
		return f.key == key
	})
	return values
}

func (l *line) text(key string) (value string, given bool) {
	values := l.all(key)
	if len(values) == 0 {
		return "", false
	}
	if len(values) > 1 {
		l.refuse("field %s: it is given twice", key)
	}
	return values[0], true
}

func (l *line) number(key, unit string, most int64) (_ int64, given bool) {
	text, given := l.text(key)
	if !given {
		return 0, false
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		l.refuse("field %s: it must be a whole number%s from 0 to %d", key, unit, most)
		return 0, false
	}
	return n, true
}

func (l *line) duration(key string) (_ time.Duration, given bool) {
	const century = 100 * 365 * 24 * time.Hour
	n, given := l.number(key, " of milliseconds", century.Milliseconds())
	return time.Duration(n) * time.Millisecond, given
}

func (l *line) flag(key string) bool {
	n, _ := l.number(key, "", 1)
	return n == 1
}

// check reports the line's first fault. A field that nobody has taken is one.
func (l *line) check() error {
	if l.err == nil && len(l.fields) > 0 {
		return fmt.Errorf("%w: %s has no field %.40q in version %d", errors.ErrUnsupported, l.verb, l.fields[0].key, version)
	}
	return l.err
}

// A reply is one or more of the server's lines.
type reply []byte

func (r reply) begin(verb string, id int64) reply {
	return strconv.AppendInt(append(append(r, verb...), ' '), id, 10)
}

func (r reply) key(key string) reply { return append(append(append(r, ' '), key...), '=') }

func (r reply) number(key string, n int64) reply { return strconv.AppendInt(r.key(key), n, 10) }

func (r reply) text(key, value string) reply {
	return append(r.key(key), strings.ReplaceAll(url.QueryEscape(value), "+", "%20")...)
}

func (r reply) end() reply { return append(r, '\n') }
