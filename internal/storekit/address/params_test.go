package address

import (
	"strings"
	"testing"
	"time"
)

func TestDurationTakesUnitsOrSecondsInAnyCaseAndSpacing(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"50ms": 50 * time.Millisecond, "1M": time.Minute, " 1m 30 S ": 90 * time.Second, "7µs": 7 * time.Microsecond,
		"5": 5 * time.Second, "+5": 5 * time.Second, ".05": 50 * time.Millisecond, "0": 0, "-1": -time.Second,
	} {
		if got, err := (Params{"poll": text}).Duration("poll", time.Hour); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	if got, err := (Params{}).Duration("poll", time.Hour); got != time.Hour || err != nil {
		t.Errorf("without the parameter: got %v, %v; want the default", got, err)
	}
}

func TestBadDurationIsRefusedByName(t *testing.T) {
	for _, text := range []string{"", "soon", "1h30", "1e3", "inf", "1,5", "99999999999"} {
		if got, err := (Params{"poll": text}).Duration("poll", time.Hour); err == nil || !strings.Contains(err.Error(), `poll="`+text+`"`) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
