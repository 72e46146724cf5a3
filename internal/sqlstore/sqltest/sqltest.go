// Package sqltest holds the tests that every SQL store runs.
package sqltest

import (
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
)

// An Opener returns a new client of one store.
type Opener = func(t *testing.T) driver.Driver

// ByURL opens clients that are closed when their test ends.
func ByURL(url string) Opener {
	return func(t *testing.T) driver.Driver {
		t.Helper()
		d, err := driver.Open(t.Context(), url)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = d.Close() })
		return d
	}
}

// Conformance runs the suites for locks and for responses.
func Conformance(t *testing.T, open Opener) {
	drivertest.Run(t, open)
	drivertest.RunResponses(t, open(t).(driver.Responses))
}
