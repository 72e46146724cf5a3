package main

import (
	"testing"
	"time"
)

func TestDuration(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{
		"5": 5 * time.Second, "0.25": 250 * time.Millisecond, "0": 0, "1m30s": 90 * time.Second, " 2H ": 2 * time.Hour,
		"7d": 168 * time.Hour, "1.5D": 36 * time.Hour, "1w1d1h": 193 * time.Hour,
		"PT30S": 30 * time.Second, "pt0.25s": 250 * time.Millisecond, "P1DT2M": 1442 * time.Minute, "PT0S": 0,
	} {
		if d := duration(1); d.Set(text) != nil || time.Duration(d) != want {
			t.Errorf("%q gives %v, want %v", text, time.Duration(d), want)
		}
	}
	for _, text := range []string{"", ".", "-1", "-1s", "1m30", "1y", "NaN", "inf", "1e3", "99999999999",
		"P", "PT", "PT5", "P1M", "P1Y", "-PT1S", "PT-1S", "P213504D", "999999d"} {
		if new(duration).Set(text) == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
