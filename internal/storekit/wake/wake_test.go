package wake_test

import (
	"slices"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/wake"
)

type line = wake.Line[struct{}]

func ignore(*line, *wake.Waiter) {}

func TestALineIsInQueueOrderAndEndsWithItsLastWaiter(t *testing.T) {
	var b wake.Board
	emptied := 0
	for _, id := range []string{"c", "a", "b"} {
		b.Add(driver.Claim{Name: "job", ID: id, Notify: func(driver.Notice) {}})
		b.Queue(id, int64(id[0]), func(l *line, _ *wake.Waiter) { l.OnEmpty = func() { emptied++ } })
	}
	b.Queue("a", 'd', ignore) // it lapsed, and joined again
	var order []string
	b.Visit("job", func(l *line) {
		for _, w := range l.Waiters {
			order = append(order, w.ID)
		}
	})
	if want := []string{"b", "c", "a"}; !slices.Equal(order, want) {
		t.Errorf("got %q, want %q", order, want)
	}
	b.Remove("a")
	b.Mute("b")
	b.Notify("c", driver.Notice{})
	b.Queue("a", 'd', ignore) // a reply that comes after the release
	if b.Waits("job") || emptied != 1 {
		t.Errorf("the line is there: %v; it has ended %d times", b.Waits("job"), emptied)
	}
}

func TestAClaimIsNotifiedFromAddToMuteAndMayCallTheBoard(t *testing.T) {
	var b wake.Board
	var got []driver.Notice
	c := driver.Claim{Name: "job", ID: "a"}
	c.Notify = func(n driver.Notice) {
		if got = append(got, n); !b.Add(c) {
			t.Error("the claim does not count as woken")
		}
	}
	b.Add(c)
	if b.Notify("a", driver.Notice{}) {
		t.Error("a claim that was never queued counts as this client's")
	}
	if b.Queue("a", 7, ignore); b.Add(c) {
		t.Error("a claim that waits again counts as woken")
	}
	b.Review("job", func(*line) []wake.Wake { return []wake.Wake{{ID: "a", Token: 7}} })
	b.HintAll()
	if b.Mute("a"); !b.Notify("a", driver.Notice{}) {
		t.Error("a muted claim does not count as this client's")
	}
	if want := []driver.Notice{{}, {State: driver.Holding, Token: 7}, {}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
