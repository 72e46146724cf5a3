package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// A Check judges one setting of a database.
type Check struct {
	Name  string
	Query string // returns the setting
	Safe  func(setting string) bool
	Shows string // names the setting for people
	Risk  string // what can go wrong if it is not safe
	Fix   string
}

// Examine runs the checks, and then compares the database's clock with ours.
func Examine(ctx context.Context, s *Store, checks []Check) []driver.Finding {
	var findings []driver.Finding
	for _, c := range checks {
		var setting string
		err := s.query(ctx, c.Query, Into(&setting))
		f := driver.Finding{Check: c.Name, Verdict: driver.OK, Detail: c.Shows + " is " + setting}
		if err != nil {
			f.Verdict, f.Detail = driver.Unknown, err.Error()
		} else if !c.Safe(setting) {
			f.Verdict, f.Detail, f.Fix = driver.Risk, f.Detail+": "+c.Risk, c.Fix
		}
		findings = append(findings, f)
	}
	return append(findings, s.examineClock(ctx))
}

func (s *Store) examineClock(ctx context.Context) driver.Finding {
	var now int64
	sent := time.Now()
	if err := s.query(ctx, "SELECT "+s.config.Dialect.Now, Into(&now)); err != nil {
		return driver.Finding{Check: "clock", Verdict: driver.Unknown, Detail: err.Error()}
	}
	// The database read its clock at some moment during the request.
	theirs := time.UnixMilli(now)
	skew := max(0, sent.Sub(theirs), time.Until(theirs)).Truncate(time.Millisecond)
	f := driver.Finding{Check: "clock", Verdict: driver.OK, Detail: fmt.Sprintf("the database's clock is %v from this machine's", skew)}
	if skew > time.Second {
		f.Verdict, f.Fix = driver.Risk, "keep both in step with NTP, slewing and not stepping"
		f.Detail += ": if it is stepped forward, leases end before their holders are told"
	}
	return f
}
