package etcdstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/finding"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	return []driver.Finding{
		finding.Of("members", s.examineMembers(ctx)), finding.Of("endpoints", s.examineEndpoints(ctx)),
		finding.Of("alarms", s.examineAlarms(ctx)), finding.Of("shortest lease", s.examineLease(ctx)),
	}
}

func (s *Store) examineMembers(ctx context.Context) driver.Finding {
	resp, err := s.client.MemberList(ctx)
	if err != nil {
		return finding.Unknown(err.Error())
	}
	voters := 0
	for _, member := range resp.Members {
		if !member.IsLearner {
			voters++
		}
	}
	return finding.Voters(voters, "run three or five members")
}

// examineEndpoints looks for the set-ups that can give two holders.
func (s *Store) examineEndpoints(ctx context.Context) driver.Finding {
	members, err := s.client.MemberList(ctx)
	if err != nil {
		return finding.Unknown(err.Error())
	}
	f := finding.OK("one cluster, in which no deposed leader revokes leases")
	for _, endpoint := range s.client.Endpoints() {
		try, cancel := context.WithTimeout(ctx, 2*time.Second)
		status, err := s.client.Status(try, endpoint)
		cancel()
		switch {
		case err != nil:
			f = finding.Unknown(endpoint + ": " + err.Error())
		case status.Header.ClusterId != members.Header.ClusterId:
			return finding.Risk("they belong to different clusters, and each can grant the same lock", "name the members of one cluster only")
		case len(members.Members) > 1 && revokesWhenDeposed(status.Version):
			return finding.Risk(fmt.Sprintf("%s runs etcd %q: a leader that stalls on its disk can revoke live leases, and so give two holders", endpoint, status.Version),
				"upgrade to etcd 3.4.31, 3.5.13 or later")
		}
	}
	return f
}

// revokesWhenDeposed reports whether a release has etcd's bug 15247.
func revokesWhenDeposed(version string) bool {
	v := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]) // what cannot be read counts as old
	return slices.Compare(v, []int{3, 4, 31}) < 0 || v[0] == 3 && v[1] == 5 && v[2] < 13
}

func (s *Store) examineAlarms(ctx context.Context) driver.Finding {
	resp, err := s.client.AlarmList(ctx)
	if err != nil {
		return finding.Unknown(err.Error())
	}
	if len(resp.Alarms) > 0 {
		return finding.Risk(resp.Alarms[0].Alarm.String()+" is raised: etcd takes no new claims",
			"for NOSPACE, compact, defragment, run `etcdctl alarm disarm` and set --auto-compaction-retention")
	}
	return finding.OK("none")
}

// examineLease asks for a lease, which holds no key and is given back.
func (s *Store) examineLease(ctx context.Context) driver.Finding {
	l, err := s.grant(ctx, time.Second)
	if err != nil {
		return finding.Unknown(err.Error())
	}
	l.Close(true)
	return finding.OK(fmt.Sprintf("%v: a dead client blocks others for at least that long", l.timeout))
}
