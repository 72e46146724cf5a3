package failover

import "testing"

func TestWhichReplicasAreKnown(t *testing.T) {
	type look struct {
		run, attached string
		fullSyncs     int64
		after         int64
		want          int
	}
	for name, looks := range map[string][]look{
		"none":                          {{"p", "", 0, 0, 0}},
		"one leaves and returns":        {{"p", "a b", 2, 0, 2}, {"p", "a", 2, 0, 2}, {"p", "a b", 3, 0, 2}},
		"one is replaced":               {{"p", "a b", 2, 0, 2}, {"p", "a c", 3, 0, 3}, {"p", "a c", 3, shrinkAfter + 1, 2}},
		"one left before the first use": {{"p", "a", 2, 0, 2}, {"p", "a", 2, shrinkAfter, 2}, {"p", "a b", 2, 0, 2}},
		"one came and went unseen":      {{"p", "", 0, 0, 0}, {"p", "", 1, 0, 1}, {"p", "", 1, shrinkAfter + 1, 0}},
		"the old primary is away":       {{"p", "a b", 2, 0, 2}, {"a", "b", 0, 0, 2}, {"a", "b p", 1, 0, 2}},
		"many synchronizations":         {{"p", "a", 1 << 40, 0, maxUnnamed}},
	} {
		var known knownReplicas
		now := int64(1)
		for i, l := range looks {
			now += l.after
			info := serverInfo{replication: replication{addrs: l.attached}, run: l.run, now: now, fullSyncs: l.fullSyncs, backlog: true}
			if known = known.next(info, 0); known.count() != l.want {
				t.Errorf("%s, look %d: %+v; want %d", name, i, known, l.want)
			}
		}
	}
}
