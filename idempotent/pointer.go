package idempotent

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// A pointer is the steps of a JSON pointer, at least one.
type pointer []string

var (
	pointerSyntax = regexp.MustCompile(`^/([^~]|~[01])*$`)
	unescapeStep  = strings.NewReplacer("~1", "/", "~0", "~")
)

func parsePointer(text string) (p pointer, ok bool) {
	text = strings.TrimSpace(text)
	if !pointerSyntax.MatchString(text) {
		return nil, false
	}
	for step := range strings.SplitSeq(text[1:], "/") {
		p = append(p, unescapeStep.Replace(step))
	}
	return p, true
}

// without takes and returns canonical JSON, in which no key is there twice and no
// text is changed by decoding.
func without(value []byte, pointers []pointer) []byte {
	for _, p := range pointers {
		value = p.remove(value)
	}
	return canonical(value)
}

// remove makes an array's element null, so that the others keep their places.
func (p pointer) remove(value json.RawMessage) json.RawMessage {
	if len(p) == 0 {
		return json.RawMessage("null")
	}
	var object map[string]json.RawMessage
	var array []json.RawMessage
	switch {
	case value[0] == '{' && json.Unmarshal(value, &object) == nil && object[p[0]] != nil:
		if object[p[0]] = p[1:].remove(object[p[0]]); len(p) == 1 {
			delete(object, p[0])
		}
		value, _ = json.Marshal(object) // its members are valid
	case value[0] == '[' && json.Unmarshal(value, &array) == nil:
		if i, err := strconv.Atoi(p[0]); err == nil && i >= 0 && i < len(array) && strconv.Itoa(i) == p[0] {
			array[i] = p[1:].remove(array[i])
			value, _ = json.Marshal(array)
		}
	}
	return value
}
