package session

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
)

func holds(c driver.Claim, ahead []*entry[*standIn]) bool {
	var walk queue.Walk
	for _, n := range ahead {
		walk.Next(n.Mode, 1)
	}
	return walk.Next(c.Mode, c.Limit) == driver.Holding
}

func TestAClaimCannotHoldWhileAllItsBlockersStay(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		c := driver.Claim{Mode: driver.Mode(r.IntN(3)), Limit: 1 + r.IntN(4)}
		ahead := make([]*entry[*standIn], r.IntN(7))
		for i := range ahead {
			ahead[i] = &entry[*standIn]{Node: Node{Key: strconv.Itoa(i), Mode: c.Mode}}
			if r.IntN(6) == 0 {
				ahead[i].Mode = driver.Mode(r.IntN(3))
			}
		}
		seen := ahead // the nearest are enough
		if c.Mode != driver.Shared {
			seen = ahead[max(0, len(ahead)-c.Limit):]
		}
		watched := blockers(c, slices.Clone(seen))
		if want := holds(c, ahead); (len(watched) == 0) != want || !want && holds(c, watched) {
			t.Fatalf("%s claim with limit %d behind %v watches %v", c.Mode, c.Limit, ahead, watched)
		}
	}
}
