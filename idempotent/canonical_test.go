package idempotent

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

var sameJSON = [][2]string{
	{" {\"b\" :\t[ 1 , true , null ] ,\r\n\"a\" : { } } ", `{"a":{},"b":[1,true,null]}`},
	{`[{"z":{"y":1,"x":[]},"":0}]`, `[{"":0,"z":{"x":[],"y":1}}]`},
	{`{"\u0062":1,"a":"\u8BA2\u5355 \ud83d\uDD12 \/ \ufffd"}`, "{\"a\":\"订单 🔒 / \ufffd\",\"b\":1}"},
	{`"\u0022\u005c\n\b\f\r\t\u000A"`, `"\"\\\u000a\u0008\u000c\u000d\u0009\u000a"`},
	{` -1.50E+400 `, `-1.50E+400`},
}

var noCanonicalForm = []string{
	``, ` `, `{ "a":`, `{ } {}`, `a=1&b=2`, "\ufeff{ }",
	`{ "a":1,"a":2}`, `{ "a":1,"b":0,"\u0061":1}`, `[ {"a":{"k":1,"k":1}}]`,
	"[ \"\xff\"]", "[ \"\xed\xa0\x80\"]",
	`[ "\ud800"]`, `[ "\udc00\ud800"]`, `[ "\ud800\n"]`, `[ "\ud800x"]`, `{ "\udfff":1}`,
	nested(maxDepth + 1), nested(20000),
}

func nested(depth int) string { return strings.Repeat("[ ", depth) + strings.Repeat("]", depth) }

func TestCanonicalForm(t *testing.T) {
	for _, c := range append(sameJSON, [2]string{nested(maxDepth), strings.ReplaceAll(nested(maxDepth), " ", "")}) {
		if got := canonical([]byte(c[0])); string(got) != c[1] {
			t.Errorf("%s became %s, want %s", c[0], got, c[1])
		}
	}
	for _, body := range noCanonicalForm {
		if got := canonical([]byte(body)); string(got) != body {
			t.Errorf("%.80q became %.80q", body, got)
		}
	}
}

func TestDifferentJSONStaysDifferent(t *testing.T) {
	seen := map[string]string{}
	for _, body := range []string{
		`9007199254740992`, `9007199254740993`, `1e400`, `1e401`, `0.1`, `0.10000000000000000001`, `1`, `"1"`,
		`[1,2]`, `[2,1]`, `[12]`, `["a","b"]`, `["a\",\"b"]`, `"a b"`, `"ab"`, `"\\n"`, `"\n"`,
		`"\ud800"`, `"\ud801"`, `"\ufffd"`, "\"\xff\"", `"\u00e9"`, `"e\u0301"`,
		`{"a":1,"a":2}`, `{"a":2,"a":1}`, `{"a":2}`, `{"A":2}`,
	} {
		form := string(canonical([]byte(body)))
		if other, ok := seen[form]; ok {
			t.Errorf("%s equals %s", body, other)
		}
		seen[form] = body
	}
}

func TestCanonicalFormNeedsBoundedMemory(t *testing.T) {
	var wide strings.Builder
	for i := 0; wide.Len() < 1<<20; i++ {
		fmt.Fprintf(&wide, `"%x":0,`, i)
	}
	for name, body := range map[string]string{
		"wide":    "{" + wide.String() + `"":0}`,
		"deep":    strings.Repeat(`{"b":`, maxDepth) + `"` + strings.Repeat("x", 1<<20) + `"` + strings.Repeat(`,"a":0}`, maxDepth),
		"escaped": `"` + strings.Repeat(`\n`, 1<<19) + `"`,
		"open":    strings.Repeat("[", 1<<20),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		canonical([]byte(body))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 32<<20 {
			t.Errorf("%s: 1 MiB took %d MiB", name, used>>20)
		}
	}
}

// FuzzCanonical takes encoding/json as the judge of what a body means.
func FuzzCanonical(f *testing.F) {
	for _, c := range sameJSON {
		f.Add([]byte(c[0]))
	}
	for _, body := range noCanonicalForm[:len(noCanonicalForm)-1] {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		before := bytes.Clone(body)
		form := canonical(body)
		if !bytes.Equal(body, before) {
			t.Fatal("the body was changed")
		}
		if bytes.Equal(form, body) {
			return
		}
		value := parseJSON(t, body)
		if !reflect.DeepEqual(value, parseJSON(t, form)) {
			t.Fatalf("%q became %q, which means something else", body, form)
		}
		respelled, err := json.MarshalIndent(value, "", " ")
		if err != nil {
			t.Fatal(err)
		}
		for _, same := range [][]byte{respelled, form} {
			if got := canonical(same); !bytes.Equal(got, form) {
				t.Fatalf("%q became %q, but %q became %q", body, form, same, got)
			}
		}
	})
}

func parseJSON(t *testing.T, text []byte) (value any) {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(&value); err != nil || !json.Valid(text) {
		t.Fatalf("%q is not JSON: %v", text, err)
	}
	return value
}
