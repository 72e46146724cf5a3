package etcdstore

import (
	"context"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	return []driver.Finding{s.examineMembers(ctx), s.examineAlarms(ctx), s.examineLease(ctx)}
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
