package testserver

import "testing"

// A Kind is one way to deploy a store.
type Kind struct {
	Name  string
	Start func(t testing.TB) *Store
}

// Kinds lists the stores that the scenario tests run on. A new store gets
// those tests by adding its line.
var Kinds = []Kind{}
