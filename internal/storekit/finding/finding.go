// Package finding builds what the stores report to "baton doctor".
package finding

import (
	"fmt"
	"slices"

	"github.com/baton/baton/driver"
)

// OK is for a check that has passed.
func OK(detail string) driver.Finding { return driver.Finding{Verdict: driver.OK, Detail: detail} }

// Risk is for a check that has failed.
func Risk(detail, fix string) driver.Finding {
	return driver.Finding{Verdict: driver.Risk, Detail: detail, Fix: fix}
}

// Unknown is for a check that could not be made.
func Unknown(why string) driver.Finding { return driver.Finding{Verdict: driver.Unknown, Detail: why} }

// Of gives a finding the name of its check.
func Of(check string, f driver.Finding) driver.Finding {
	f.Check = check
	return f
}

// Voters judges the size of a group that needs a majority.
func Voters(n int, fix string) driver.Finding {
	if n < 3 {
		return Risk(fmt.Sprintf("%d voting: locking stops when one fails", n), fix)
	}
	return OK(fmt.Sprintf("%d voting, of which %d may fail", n, (n-1)/2))
}

// Merge adds a finding about one of several servers, and keeps the worst of each
// check. addr, if set, goes before a detail that needs attention.
func Merge(all []driver.Finding, addr string, f driver.Finding) []driver.Finding {
	if addr != "" && f.Verdict != driver.OK {
		f.Detail = addr + ": " + f.Detail
	}
	i := slices.IndexFunc(all, func(other driver.Finding) bool { return other.Check == f.Check })
	if i < 0 {
		return append(all, f)
	}
	if worse := []driver.Verdict{driver.OK, driver.Unknown, driver.Risk}; slices.Index(worse, f.Verdict) > slices.Index(worse, all[i].Verdict) {
		all[i] = f
	}
	return all
}
