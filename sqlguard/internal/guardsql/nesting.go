package guardsql

import (
	"context"
	"sync/atomic"
)

// An openOn is the context key of a call that has a transaction on a pool.
type openOn[Pool comparable] struct{ pool Pool }

// Enter marks ctx as that of a transaction on pool, until leave is called. It refuses
// a second one inside the first, which would commit apart from it, and could wait for
// its rows or its connection for ever.
func Enter[Pool comparable](ctx context.Context, pool Pool) (_ context.Context, leave func(), _ error) {
	key := openOn[Pool]{pool}
	if left, inside := ctx.Value(key).(*atomic.Bool); inside && !left.Load() {
		return nil, nil, Invalid("call inside another call's transaction: it would commit apart from that one; " +
			"make one call, with Once as the outer one, and use its tx and Fence inside")
	}
	left := new(atomic.Bool)
	return context.WithValue(ctx, key, left), func() { left.Store(true) }, nil
}
