package idempotent

import (
	"errors"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
)

var formatOne = "\x01\x07" + strings.Repeat("\x00", 31) + "\xc9\x01" + "\x02" + "\x01A\x02\x01x\x00" + "\x01B\x00" + "body"

func TestStoredFormat(t *testing.T) {
	want := &record{payload: digest{7}, status: 201, header: http.Header{"A": {"x", ""}, "B": nil}, body: []byte("body")}
	if got := string(want.encode()); got != formatOne {
		t.Errorf("encoded as %q", got)
	}
	if got, err := decodeRecord([]byte(formatOne)); !reflect.DeepEqual(got, want) {
		t.Errorf("decoded as %v, %v", got, err)
	}
	if _, err := decodeRecord([]byte("\x02" + formatOne[1:])); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("format 2: %v", err)
	}
	for n := range len(formatOne) - len("body") {
		if _, err := decodeRecord([]byte(formatOne[:n])); !errors.Is(err, errDamaged) {
			t.Errorf("the first %d bytes: %v", n, err)
		}
	}
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add([]byte(formatOne))
	f.Fuzz(func(t *testing.T, value []byte) {
		if rec, err := decodeRecord(value); err == nil {
			if again, err := decodeRecord(rec.encode()); !reflect.DeepEqual(again, rec) {
				t.Fatalf("%v became %v, %v", rec, again, err)
			}
		}
	})
}
