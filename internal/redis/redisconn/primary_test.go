package redisconn

import (
	"strconv"
	"testing"
)

func TestTheTagsLeadToEverySlot(t *testing.T) {
	reached := map[int]bool{}
	for tag := range allTags {
		reached[Slot(strconv.Itoa(tag))] = true
	}
	if len(reached) != Slots {
		t.Errorf("%d of %d slots", len(reached), Slots)
	}
}
