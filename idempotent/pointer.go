package idempotent

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// A pointer is the steps of a JSON pointer, at least one of them no wildcard.
type pointer []string

const wildcard = "*"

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
		if step != wildcard && (strings.Trim(step, wildcard) != step || strings.Contains(step, "[*]")) {
			return nil, false // a pattern of another language, which would match nothing
		}
		p, ok = append(p, unescapeStep.Replace(step)), ok || step != wildcard
	}
	return p, ok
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
	case value[0] == '{' && json.Unmarshal(value, &object) == nil:
		for name, member := range object {
			switch {
			case p[0] != wildcard && p[0] != name:
			case len(p) == 1:
				delete(object, name)
			default:
				object[name] = p[1:].remove(member)
			}
		}
		value, _ = json.Marshal(object) // its members are valid
	case value[0] == '[' && json.Unmarshal(value, &array) == nil:
		for i, element := range array {
			if p[0] == wildcard || p[0] == strconv.Itoa(i) {
				array[i] = p[1:].remove(element)
			}
		}
		value, _ = json.Marshal(array)
	}
	return value
}
