package failover

import (
	"strconv"
	"testing"

	"github.com/baton/baton/internal/redis/redisconn"
)

func TestTheTagsLeadToEverySlot(t *testing.T) {
	reached := map[int]bool{}
	for tag := range allTags {
		reached[redisconn.Slot(strconv.Itoa(tag))] = true
	}
	if len(reached) != redisconn.Slots {
		t.Errorf("%d of %d slots", len(reached), redisconn.Slots)
	}
}
