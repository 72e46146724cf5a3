package redlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/finding"
)

// rollCall asks each server who it is. One that withholds INFO has no run ID.
func (s *Store) rollCall(ctx context.Context) *vote {
	limit := limitOf(ctx)
	return s.ask(func(srv *server) ballot {
		return srv.call(limit, func(ctx context.Context) ballot {
			runID, err := srv.guard.Greet(ctx)
			return ballot{yes: err == nil, runID: runID, err: err}
		})
	})
}

// twins describes two addresses that lead to one server, which would vote twice.
func (v *vote) twins() string {
	seen := map[string]string{}
	for _, b := range v.yes {
		if other := seen[b.runID]; other != "" && b.runID != "" {
			return fmt.Sprintf("%s and %s are the same server", min(other, b.server.addr), max(other, b.server.addr))
		}
		seen[b.runID] = b.server.addr
	}
	return ""
}

// greet checks that a majority answers. A server that refuses is an error even
// then: unlike one that is down, it will not come back by itself.
func (s *Store) greet(ctx context.Context) error {
	v := s.rollCall(ctx)
	err := v.settle(ctx, never)
	for _, b := range v.failed {
		if storekit.IsFinal(b.err) {
			return b.blame()
		}
	}
	if twins := v.twins(); twins != "" {
		return fmt.Errorf("%w Redlock server list: %s", driver.ErrInvalid, twins)
	}
	return err
}

// Examine implements [driver.Examiner]. For each check it reports the server
// that does worst.
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	roll := s.rollCall(ctx)
	_ = roll.settle(ctx, never) // the finding tells more than the error
	findings := []driver.Finding{finding.Of("majority", s.attendance(roll))}

	slices.SortFunc(roll.yes, func(a, b ballot) int { return cmp.Compare(a.server.index, b.server.index) })
	for _, b := range roll.yes {
		for _, f := range b.server.locks.Examine(ctx) {
			if f.Check != "replicas" { // the other servers take their place
				findings = finding.Merge(findings, b.server.addr, f)
			}
		}
	}
	return findings
}

func (s *Store) attendance(roll *vote) driver.Finding {
	count := fmt.Sprintf("%d of %d servers answer, and %d are needed", len(roll.yes), len(s.servers), s.majority())
	switch twins := roll.twins(); {
	case twins != "":
		return finding.Risk(twins+", so it votes twice", "list each server once")
	case len(roll.yes) < len(s.servers):
		return finding.Risk(count+" ("+roll.absences()+")", "bring the others back")
	}
	return finding.OK(count)
}
