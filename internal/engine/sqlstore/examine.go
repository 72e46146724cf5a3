package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/finding"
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
const Undone = " can undo a grant, so that its holder loses the lock"

// Deposed ends the sentence about a replica that can be promoted without having confirmed every commit.
const Deposed = Undone + ", and an old primary that runs on can grant it to a second holder"

// Examine runs the checks, and then compares the database's clock with ours.
// now is the dialect's Now.
func Examine(ctx context.Context, s *Store, now string, checks []Check) []driver.Finding {
	var findings []driver.Finding
	if _, replicates := s.config.Hosts[0].(Server); replicates {
		findings = append(findings, finding.Of("primary", s.examineHosts(ctx)), finding.Of("failover wait", s.examineGrace()))
	}
	for _, c := range checks {
		var setting string
		err := s.query(ctx, c.Query, Into(&setting))
		f := finding.OK(c.Shows + " is " + setting)
		if !c.Safe(setting) {
			f = finding.Risk(f.Detail+": "+c.Risk, c.Fix)
		}
		findings = append(findings, Judge(c.Name, f, err))
	}
	return append(findings, finding.Of("clock", s.examineClock(ctx, now)))
}

// Judge completes a finding, which is a risk if it has a fix.
func Judge(check string, f driver.Finding, err error) driver.Finding {
	switch {
	case err != nil:
		return finding.Of(check, finding.Unknown(err.Error()))
	case f.Fix != "":
		return finding.Of(check, finding.Risk(f.Detail, f.Fix))
	}
	return finding.Of(check, finding.OK(f.Detail))
}

// Primary returns the host to which requests go.
func Primary(s *Store) Database { return s.hosts.current.Load().Database }

// examineHosts counts the hosts that take writes.
func (s *Store) examineHosts(ctx context.Context) driver.Finding {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	run := "0"
	if s.prepared.Load() {
		run = s.dialect.Identity.Run
	}
	switch servers, err := s.writableServers(ctx, run); {
	case servers == 0:
		return finding.Risk("no server confirms a write, so no lock can be taken: "+err.Error(),
			"name the primary in the URL, or all the servers that can become it")
	case servers > 1:
		return finding.Risk(rivalsRisk, rivalsFix)
	}
	return finding.OK("one server takes writes")
}

func (s *Store) examineGrace() driver.Finding {
	seen := fmt.Sprintf("nothing is granted for %v after a failover, restart or restore", s.config.Grace)
	if s.config.Grace < storekit.DefaultGrace {
		return finding.Risk(seen+": a holder whose claim was forgotten may not have stopped by then", "take failover_grace out of the URL")
	}
	return finding.OK(seen)
}

func (s *Store) examineClock(ctx context.Context, clock string) driver.Finding {
	var now, ahead int64
	sent := time.Now()
	if err := s.query(ctx, "SELECT "+clock, Into(&now)); err != nil {
		return finding.Unknown(err.Error())
	}
	// The database read its clock at some moment during the request.
	theirs := time.UnixMilli(now)
	skew := max(0, sent.Sub(theirs), time.Until(theirs)).Truncate(time.Millisecond)
	seen := fmt.Sprintf("the database's clock is %v from this machine's", skew)
	if skew > time.Second {
		return finding.Risk(seen+": if it is stepped forward, leases end before their holders are told", "keep both in step with NTP, slewing and not stepping")
	}
	if s.prepared.Load() && s.query(ctx, "SELECT coalesce(max(since) - "+clock+", 0) FROM "+s.dialect.claims(), Into(&ahead)) == nil && ahead > 1000 {
		return finding.Risk(fmt.Sprintf("the database's clock has gone back by %v or more, so older claims outlast their leases", time.Duration(ahead/1000)*time.Second),
			"set the clock right, and break the locks whose holders have died")
	}
	return finding.OK(seen)
}
