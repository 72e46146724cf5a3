package guardsql

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

const (
	// advanceEvery is how many sweeps start from the same place.
	advanceEvery = 64
	// rewindAfter is how long a row can hide behind that place, as one does that was
	// committed after it had expired.
	rewindAfter = time.Minute
)

// A Sweeper removes the expired results of one database. While an old snapshot is open,
// removed rows stay in the index, ahead of all others. So it remembers where the live
// ones begin.
type Sweeper struct {
	sweeps atomic.Int64
	start  atomic.Pointer[sweepStart] // nil at first
}

type sweepStart struct {
	expires int64
	rewound time.Time // when it was last sought from the beginning
}

func (s *Sweeper) sweep(ctx context.Context, d *Dialect, tx Tx) error {
	start := sweepStart{expires: math.MinInt64}
	if known := s.start.Load(); known != nil {
		start = *known
	}
	if s.sweeps.Add(1)%advanceEvery == 0 {
		if time.Since(start.rewound) > rewindAfter {
			start = sweepStart{math.MinInt64, time.Now()}
		}
		if err := tx.Scan(ctx, d.oldest, []any{start.expires}, &start.expires); err != nil {
			return err
		}
		s.start.Store(&start)
	}
	_, err := tx.Exec(ctx, d.sweep, start.expires)
	return err
}
