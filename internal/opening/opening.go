// Package opening lets baton's own packages follow driver.Open while it waits for a
// store that says "not now".
package opening

import (
	"context"
	"time"
)

// Timeout bounds one attempt to open a store.
const Timeout = 10 * time.Second

// Patience says how to wait.
type Patience struct {
	Until time.Time       // no attempt but the first begins later; zero for no limit
	Tell  func(why error) // is called before the first pause, unless it is nil
}

type key struct{}

// With returns a context that carries p.
func With(ctx context.Context, p Patience) context.Context { return context.WithValue(ctx, key{}, p) }

// Of returns what ctx carries, cut to its deadline.
func Of(ctx context.Context) Patience {
	p, _ := ctx.Value(key{}).(Patience)
	if deadline, ok := ctx.Deadline(); ok && (p.Until.IsZero() || deadline.Before(p.Until)) {
		p.Until = deadline
	}
	return p
}
