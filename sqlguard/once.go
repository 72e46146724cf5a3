package sqlguard

import (
	"context"
	"database/sql"
	"time"
)

// Once runs fn in a transaction, and commits its result together with its work.
// If a result is there under key already, Once returns that, with replayed set.
// So no crash can let the work be done twice, and no lock store is needed.
//
// A key has 1 to 512 bytes. The payload says what the work is, and is compared
// byte for byte: another one gives once.ErrMismatch. A duplicate waits in the
// database for a run that is under way. An error or a panic of fn rolls back, so
// the next delivery runs, and after any error it is safe to call Once again.
//
// A result over 7 MiB is returned but not kept. The work is committed, and this
// call and its duplicates give once.ErrNotKept.
//
// Results are kept in the table baton_results, for seven days: see [Guard.Keep].
func (g *Guard) Once(ctx context.Context, key string, payload []byte, fn func(context.Context, *sql.Tx) ([]byte, error)) (result []byte, replayed bool, err error) {
	if g.err != nil {
		return nil, false, g.err
	}
	if fn == nil {
		return nil, false, invalid("function: nil")
	}
	d, err := g.dialect.NewDelivery(key, payload, g.keep, g.sweeper)
	if err != nil {
		return nil, false, err
	}
	claim := func(ctx context.Context, tx *transaction) error { return d.Claim(ctx, session{tx}) }
	return d.Outcome(g.transactOn(ctx, g.dialect.Results, claim, func(ctx context.Context, tx *transaction) error {
		return d.Run(ctx, session{tx}, func() (result []byte, err error) {
			err = tx.call(ctx, func(ctx context.Context, tx *sql.Tx) (err error) {
				result, err = fn(ctx, tx)
				return err
			})
			return result, err
		})
	}))
}

// Keep returns a Guard like g whose [Guard.Once] keeps results for d, which is 366
// days at most. Make it longer than any redelivery can take. Later runs remove
// the rows that have expired.
func (g *Guard) Keep(d time.Duration) *Guard {
	other := *g
	other.keep = d
	return &other
}

// OnceSchema returns the statement that makes the table of [Guard.Once]. The Guard
// makes it on first use; a role that may not needs it made beforehand, and the
// rights SELECT, INSERT, UPDATE and DELETE on it.
func (g *Guard) OnceSchema() string { return g.dialect.Results.Schema }
