package idempotent

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth bounds the stack, and the time too: each object around a byte moves
// it when its members are sorted.
const maxDepth = 64

// canonical returns JSON with sorted keys, no white space and one spelling of
// each character. Numbers stay as they are written, because any parsing would
// make some different ones equal.
//
// A body that is not JSON, or whose meaning depends on the parser, comes back
// unchanged. It cannot equal the canonical form of another, since every such
// form is itself JSON that this function accepts.
func canonical(body []byte) []byte {
	body, _ = canonicalJSON(body)
	return body
}

// canonicalJSON is canonical that also reports whether body has such a form.
func canonicalJSON(body []byte) ([]byte, bool) {
	if !utf8.Valid(body) || !json.Valid(body) {
		return body, false
	}
	c := rewriter{in: body, out: make([]byte, 0, len(body))}
	if !c.value(0) {
		return body, false
	}
	return c.out, true
}

// A rewriter relies on its input being valid JSON. Its methods report false
// when there is no canonical form.
type rewriter struct {
	in, out []byte
	members []member // of the objects that are open, outermost first
	scratch []byte
}

// A member is where one "key":value lies in the output.
type member struct{ start, colon, end int }

func (c *rewriter) value(depth int) bool {
	switch c.peek() {
	case '{':
		return depth < maxDepth && c.object(depth+1)
	case '[':
		return depth < maxDepth && c.array(depth+1)
	case '"':
		return c.text()
	}
	n := 0
	for n < len(c.in) && strings.IndexByte(",]} \t\r\n", c.in[n]) < 0 {
		n++
	}
	c.pass(n)
	return true
}

func (c *rewriter) array(depth int) bool {
	c.pass(1)
	for c.peek() != ']' {
		if c.peek() == ',' {
			c.pass(1)
		}
		if !c.value(depth) {
			return false
		}
	}
	c.pass(1)
	return true
}

func (c *rewriter) object(depth int) bool {
	c.pass(1)
	first := len(c.members)
	for c.peek() != '}' {
		if c.peek() == ',' {
			c.pass(1)
		}
		m := member{start: len(c.out)}
		if !c.value(depth) {
			return false
		}
		m.colon = len(c.out)
		c.peek()
		c.pass(1)
		if !c.value(depth) {
			return false
		}
		m.end = len(c.out)
		c.members = append(c.members, m)
	}
	unique := c.sort(c.members[first:])
	c.members = c.members[:first]
	c.pass(1)
	return unique
}

// sort orders the members that end the output, unless a key is there twice.
func (c *rewriter) sort(members []member) bool {
	if len(members) < 2 {
		return true
	}
	start := members[0].start
	byKey := func(a, b member) int { return bytes.Compare(c.out[a.start:a.colon], c.out[b.start:b.colon]) }
	slices.SortFunc(members, byKey)
	c.scratch = c.scratch[:0]
	for i, m := range members {
		if i > 0 {
			if byKey(members[i-1], m) == 0 {
				return false
			}
			c.scratch = append(c.scratch, ',')
		}
		c.scratch = append(c.scratch, c.out[m.start:m.end]...)
	}
	copy(c.out[start:], c.scratch)
	return true
}

func (c *rewriter) text() bool {
	c.pass(1)
	for {
		c.pass(bytes.IndexAny(c.in, `"\`))
		if c.in[0] == '"' {
			c.pass(1)
			return true
		}
		r := c.escape()
		if utf16.IsSurrogate(r) {
			if c.in[0] != '\\' {
				return false
			}
			if r = utf16.DecodeRune(r, c.escape()); r == utf8.RuneError {
				return false
			}
		}
		switch {
		case r == '"' || r == '\\':
			c.out = append(c.out, '\\', byte(r))
		case r < ' ':
			c.out = hex.AppendEncode(append(c.out, `\u00`...), []byte{byte(r)})
		default:
			c.out = utf8.AppendRune(c.out, r)
		}
	}
}

// escape consumes one backslash sequence.
func (c *rewriter) escape() rune {
	if letter := c.in[1]; letter != 'u' {
		c.in = c.in[2:]
		return rune("\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, letter)])
	}
	unit, _ := strconv.ParseUint(string(c.in[2:6]), 16, 16)
	c.in = c.in[6:]
	return rune(unit)
}

// peek drops white space and returns the byte after it.
func (c *rewriter) peek() byte {
	for c.in[0] <= ' ' {
		c.in = c.in[1:]
	}
	return c.in[0]
}

// pass moves n bytes from the input to the output.
func (c *rewriter) pass(n int) {
	c.out = append(c.out, c.in[:n]...)
	c.in = c.in[n:]
}
