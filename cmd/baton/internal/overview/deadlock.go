package overview

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// Standstill is how long a cycle of waits must stay as it is to count as a possible
// deadlock. An owner is a whole process, so in a busy service cycles come and go all the time.
const Standstill = 5 * time.Second

// A Wait is a claim in line, and a holder of its name that is in its way.
type Wait struct {
	Waiter Claim `json:"waiter"`
	Holder Claim `json:"holder"`
}

// A Cycle is waits of which each one's holder has the owner of the next one's waiter.
// With one wait, an owner waits for itself.
type Cycle []Wait

// Deadlocks lists all claims, and finds the cycles among them that are wanted and stand still.
// It looks at the store again only while there is such a cycle, and returns its latest list too.
func Deadlocks(ctx context.Context, d driver.Driver, wanted func(Cycle) bool) (_ []Cycle, latest []Claim, err error) {
	if latest, err = List(ctx, d, ""); err != nil {
		return nil, nil, err
	}
	claims := latest
	find := func() []Cycle { return slices.DeleteFunc(cycles(claims), func(c Cycle) bool { return !wanted(c) }) }
	found, began := find(), time.Now()
	for _, after := range []time.Duration{Standstill / 25, Standstill / 5, Standstill} {
		if len(found) == 0 {
			break
		}
		storekit.Pause(ctx, after-time.Since(began))
		if latest, err = List(ctx, d, ""); err != nil {
			return nil, nil, err
		}
		unchanged := map[key]bool{}
		for _, c := range claims {
			unchanged[c.key()] = true
		}
		claims = slices.DeleteFunc(slices.Clone(latest), func(c Claim) bool {
			// A new holder stays, as one that can leave: it shows that a place has come free.
			return c.Waits() && !unchanged[c.key()]
		})
		for i, c := range claims {
			if !unchanged[c.key()] {
				claims[i].Owner, claims[i].id = "", ""
			}
		}
		found = find()
	}
	return found, latest, nil
}

// cycles follows one wait of each owner that cannot go on.
func cycles(claims []Claim) []Cycle {
	stuck, found, visited := stuckOwners(Locks(claims)), []Cycle{}, map[string]bool{}
	for _, owner := range slices.Sorted(maps.Keys(stuck)) {
		var path Cycle
		for ; !visited[owner]; owner = stuck[owner].Holder.Owner {
			visited[owner], path = true, append(path, stuck[owner])
		}
		if i := slices.IndexFunc(path, func(w Wait) bool { return w.Waiter.Owner == owner }); i >= 0 {
			found = append(found, path[i:])
		}
	}
	return found
}

// stuckOwners returns a wait of each owner that waits for a stuck owner. It begins with
// all that wait, and takes out those that may go on until none is left to take out.
func stuckOwners(locks []Lock) map[string]Wait {
	for stuck, first := (map[string]Wait)(nil), true; ; first = false {
		stays := func(holder Claim) bool {
			_, waits := stuck[holder.Owner]
			return (first || waits) && holder.Owner != "" && !holder.Released
		}
		still := map[string]Wait{}
		for _, l := range locks {
			if len(l.Waiters) == 0 {
				break
			}
			i := slices.IndexFunc(l.Holders, stays)
			placeComesFree := slices.ContainsFunc(l.Holders, func(c Claim) bool { return c.Limit > 0 && !stays(c) })
			for _, waiter := range l.Waiters {
				if i < 0 || waiter.Owner == "" || waiter.Limit > 0 && placeComesFree {
					continue
				}
				// A wait for another owner says more than one for itself, which is often harmless.
				if known, ok := still[waiter.Owner]; !ok || known.Holder.Owner == waiter.Owner {
					still[waiter.Owner] = Wait{waiter, l.Holders[i]}
				}
			}
		}
		if !first && len(still) == len(stuck) {
			return still
		}
		stuck = still
	}
}
