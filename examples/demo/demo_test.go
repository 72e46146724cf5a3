package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestDemoShowsEachFailureAndItsCure(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, ""); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	t.Log("\n" + out.String())
	// How far an unprotected shop oversells is up to the scheduler.
	want := regexp.MustCompile(`^One buyer .*
 unprotected orders 50 stock 100 -> 50 .* duplicates
 with baton orders 1 stock 100 -> 99 .* right
3 in stock.*
 unprotected orders 2 stock 3 -> -1 .* oversold
 with baton orders 1 stock 3 -> 1 .* right
2,000 buyers .*
 unprotected orders \d+ stock 100 -> -\d+ .* oversold
 with baton orders 100 stock 100 -> 0 .* right
$`)
	if !want.MatchString(regexp.MustCompile(" +").ReplaceAllString(out.String(), " ")) {
		t.Errorf("the output does not match\n%s", want)
	}
}

func TestDemoExplainsABadStore(t *testing.T) {
	for store, want := range map[string]string{"nosuch://": "unknown scheme", "memory://": "cannot share"} {
		var out strings.Builder
		if err := run(t.Context(), &out, store); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one that says %q", store, err, want)
		}
	}
}
