package cas

import (
	"context"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/finding"
)

const (
	// examinedName is the name whose idle record ExamineClock writes, to get a stamp.
	examinedName = "baton doctor"
	// clockSamples is how many answers it looks at, since each may pass another proxy.
	clockSamples = 10
)

// ExamineClock compares the two clocks of [Config.CheckClock], for a [driver.Examiner].
func ExamineClock(ctx context.Context, s *Store) driver.Finding {
	return finding.Of("clock", s.examineClock(ctx))
}

func (s *Store) examineClock(ctx context.Context) driver.Finding {
	if _, err := s.do(ctx, examinedName, &call{kind: checkClock}); err != nil {
		return finding.Unknown(err.Error())
	}
	for range clockSamples {
		if _, err := s.read(ctx, asking, lockKey(examinedName)); err != nil {
			return finding.Unknown(err.Error())
		}
		ahead, known := s.clock.skew()
		if !known {
			return finding.Unknown("the store does not say when a record was written")
		}
		if ahead != 0 {
			way := "ahead of"
			if ahead < 0 {
				way = "behind"
			}
			return finding.Risk(
				fmt.Sprintf("an answer's date is about %v %s the store's own clock, so a dead holder blocks others for that much longer", ahead.Abs().Round(time.Second), way),
				"set the clock of the proxy in front of the store, or let it pass the store's Date header on")
		}
	}
	return finding.OK("the answers' dates agree with the store's own clock")
}
