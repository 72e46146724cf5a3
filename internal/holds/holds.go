// Package holds shows baton's other packages what a context carries, without
// adding to the public API. Package baton fills it in.
package holds

import "context"

// Ambiguous reports whether ctx carries holds on the name from several Lockers.
var Ambiguous func(ctx context.Context, name string) bool
