package redlock

import (
	"cmp"
	"slices"

	"github.com/baton/baton/driver"
)

// OpeningGrace implements [driver.GraceReporter]. The wait is over when a majority
// can grant, so one server that has just started delays nothing.
func (s *Store) OpeningGrace() *driver.Grace {
	var waits []*driver.Grace
	for _, srv := range s.servers {
		if grace := srv.guard.OpeningGrace(); grace != nil {
			waits = append(waits, grace)
		}
	}
	if len(waits) < s.majority() {
		return nil
	}
	slices.SortFunc(waits, func(a, b *driver.Grace) int { return cmp.Compare(b.Left, a.Left) })
	return waits[s.majority()-1]
}
