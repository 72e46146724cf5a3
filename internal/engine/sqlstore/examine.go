package sqlstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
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

// Undone ends the sentence about a fault that makes the store forget a commit.
const Undone = " can undo a grant, which allows a second holder and a repeated token"

// Examine runs the checks, and then compares the database's clock with ours.
// now is the dialect's Now.
func Examine(ctx context.Context, s *Store, now string, checks []Check) []driver.Finding {
	var findings []driver.Finding
	if _, replicates := s.config.Hosts[0].(Server); replicates {
		findings = append(findings, s.examineHosts(ctx))
	}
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
	return append(findings, s.examineClock(ctx, now))
}

// Judge completes a finding, which is a risk if it has a fix.
func Judge(check string, f driver.Finding, err error) driver.Finding {
	switch f.Check, f.Verdict = check, driver.OK; {
	case err != nil:
		return driver.Finding{Check: check, Verdict: driver.Unknown, Detail: err.Error()}
	case f.Fix != "":
		f.Verdict = driver.Risk
	}
	return f
}

// Primary returns the host to which requests go.
func Primary(s *Store) Database { return s.hosts.current.Load().Database }

// examineHosts counts the hosts that take writes.
func (s *Store) examineHosts(ctx context.Context) driver.Finding {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	failures := make([]error, len(s.config.Hosts))
	var wg sync.WaitGroup
	for i, db := range s.config.Hosts {
		wg.Go(func() { failures[i] = writable(ctx, db) })
	}
	wg.Wait()
	f := driver.Finding{Check: "primary", Verdict: driver.OK, Detail: "one server takes writes"}
	switch first := slices.Index(failures, nil); {
	case first < 0:
		f.Verdict, f.Fix = driver.Risk, "name the primary in the URL, or all the servers that can become it"
		f.Detail = "no server confirms a write, so no lock can be taken: " + Primary(s).Classify(failures[0]).Error()
	case slices.Contains(failures[first+1:], nil):
		f.Verdict, f.Fix = driver.Risk, "stop the old primary, or make it a read-only replica"
		f.Detail = "several of the URL's servers take writes, and each can grant the same lock"
	}
	return f
}

func (s *Store) examineClock(ctx context.Context, clock string) driver.Finding {
	var now, ahead int64
	sent := time.Now()
	if err := s.query(ctx, "SELECT "+clock, Into(&now)); err != nil {
		return driver.Finding{Check: "clock", Verdict: driver.Unknown, Detail: err.Error()}
	}
	// The database read its clock at some moment during the request.
	theirs := time.UnixMilli(now)
	skew := max(0, sent.Sub(theirs), time.Until(theirs)).Truncate(time.Millisecond)
	f := driver.Finding{Check: "clock", Verdict: driver.OK, Detail: fmt.Sprintf("the database's clock is %v from this machine's", skew)}
	if skew > time.Second {
		f.Verdict, f.Fix = driver.Risk, "keep both in step with NTP, slewing and not stepping"
		f.Detail += ": if it is stepped forward, leases end before their holders are told"
	} else if s.prepared.Load() &&
		s.query(ctx, "SELECT coalesce(max(since) - "+clock+", 0) FROM "+s.dialect.claims(), Into(&ahead)) == nil && ahead > 1000 {
		f.Verdict, f.Fix = driver.Risk, "set the clock right, and break the locks whose holders have died"
		f.Detail = fmt.Sprintf("the database's clock has gone back by %v or more, so older claims outlast their leases",
			time.Duration(ahead/1000)*time.Second)
	}
	return f
}
