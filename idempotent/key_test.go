package idempotent

import (
	"strings"
	"testing"
)

// keys maps a header's value to its key, or to "" if it is refused.
var keys = map[string]string{
	`k`: `k`, ` k `: `k`, `"k"`: `k`, `" k"`: ` k`, `a"b\`: `a"b\`, `"a\"b\\"`: `a"b\`, `订单`: `订单`,
	`"` + strings.Repeat(`\\`, 255) + `"`: strings.Repeat(`\`, 255),
	`"k";a=1`:                             `k`, `"k"; a;b="x;\"";c=?0;d=:aGk=:`: `k`, `"k;a=1"`: `k;a=1`, `k;a=1`: `k;a=1`,

	`"k";`: ``, `"k";a="`: ``, `"k";a=1, "j"`: ``, `"k" a`: ``,
	``: ``, ` `: ``, `""`: ``, `"`: ``, `"k`: ``, `"k\`: ``, `"k\"`: ``, `"a"b"`: ``, `"\n"`: ``, "a\tb": ``,
	strings.Repeat("k", 256): ``,
}

func TestParseKey(t *testing.T) {
	for value, want := range keys {
		if got, err := parseKey([]string{value}); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", value, got, err, want)
		}
	}
}

func FuzzParseKey(f *testing.F) {
	for value := range keys {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		key, err := parseKey([]string{value})
		if err != nil {
			return
		}
		if key == "" || len(key) > maxKey || strings.ContainsAny(key, "\x00\r\n") {
			t.Fatalf("%q gave %q", value, key)
		}
		quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(key) + `"`
		if sent := strings.Trim(value, " \t"); sent != key && !strings.HasPrefix(sent, quoted) {
			t.Fatalf("%q gave %q, which is neither its bare nor its quoted text", value, key)
		}
		if again, err := parseKey([]string{quoted}); again != key {
			t.Fatalf("%q gave %q, but %q gave %q, %v", value, key, quoted, again, err)
		}
	})
}
