package etcdstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/baton/baton/driver"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	return []driver.Finding{s.examineMembers(ctx), s.examineEndpoints(ctx), s.examineAlarms(ctx), s.examineLease(ctx)}
}

func (s *Store) examineMembers(ctx context.Context) driver.Finding {
	const check = "members"
	resp, err := s.client.MemberList(ctx)
	if err != nil {
		return unknown(check, err)
	}
	voters := 0
	for _, member := range resp.Members {
		if !member.IsLearner {
			voters++
		}
	}
	if voters < 3 {
		return driver.Finding{
			Check: check, Verdict: driver.Risk, Fix: "run three or five members",
			Detail: fmt.Sprintf("%d voting: locking stops when one fails", voters),
		}
	}
	return driver.Finding{Check: check, Verdict: driver.OK, Detail: fmt.Sprintf("%d voting, of which %d may fail", voters, (voters-1)/2)}
}

// examineEndpoints looks for the set-ups that can give two holders.
func (s *Store) examineEndpoints(ctx context.Context) driver.Finding {
	const check = "endpoints"
	members, err := s.client.MemberList(ctx)
	if err != nil {
		return unknown(check, err)
	}
	finding := driver.Finding{Check: check, Verdict: driver.OK, Detail: "one cluster, in which no deposed leader revokes leases"}
	for _, endpoint := range s.client.Endpoints() {
		try, cancel := context.WithTimeout(ctx, 2*time.Second)
		status, err := s.client.Status(try, endpoint)
		cancel()
		switch {
		case err != nil:
			finding = unknown(check, fmt.Errorf("%s: %w", endpoint, err))
		case status.Header.ClusterId != members.Header.ClusterId:
			return driver.Finding{
				Check: check, Verdict: driver.Risk, Fix: "name the members of one cluster only",
				Detail: "they belong to different clusters, and each can grant the same lock",
			}
		case len(members.Members) > 1 && revokesWhenDeposed(status.Version):
			return driver.Finding{
				Check: check, Verdict: driver.Risk, Fix: "upgrade to etcd 3.4.31, 3.5.13 or later",
				Detail: fmt.Sprintf("%s runs etcd %q: a leader that stalls on its disk can revoke live leases, and so give two holders", endpoint, status.Version),
			}
		}
	}
	return finding
}

// revokesWhenDeposed reports whether a release has etcd's bug 15247.
func revokesWhenDeposed(version string) bool {
	v := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]) // what cannot be read counts as old
	return slices.Compare(v, []int{3, 4, 31}) < 0 || v[0] == 3 && v[1] == 5 && v[2] < 13
}

func (s *Store) examineAlarms(ctx context.Context) driver.Finding {
	const check = "alarms"
	resp, err := s.client.AlarmList(ctx)
	if err != nil {
		return unknown(check, err)
	}
	if len(resp.Alarms) > 0 {
		return driver.Finding{
			Check: check, Verdict: driver.Risk, Detail: resp.Alarms[0].Alarm.String() + " is raised: etcd takes no new claims",
			Fix: "for NOSPACE, compact, defragment, run `etcdctl alarm disarm` and set --auto-compaction-retention",
		}
	}
	return driver.Finding{Check: check, Verdict: driver.OK, Detail: "none"}
}

// examineLease asks for a lease, which holds no key and is given back.
func (s *Store) examineLease(ctx context.Context) driver.Finding {
	const check = "shortest lease"
	l, err := s.grant(ctx, time.Second)
	if err != nil {
		return unknown(check, err)
	}
	l.Close(true)
	return driver.Finding{Check: check, Verdict: driver.OK, Detail: fmt.Sprintf("%v: a dead client blocks others for at least that long", l.timeout)}
}

func unknown(check string, err error) driver.Finding {
	return driver.Finding{Check: check, Verdict: driver.Unknown, Detail: err.Error()}
}
