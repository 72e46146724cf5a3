// Package queue holds the rule that says which claims of a queue hold, for the
// stores that apply it in Go.
package queue

import "github.com/baton/baton/driver"

// A Walk goes through the live claims of one name from the head of the queue.
// The zero Walk stands before the first claim.
type Walk struct {
	ahead, shared, counted int
}

// Next steps over a claim and returns Holding or Waiting for it.
func (w *Walk) Next(mode driver.Mode, limit int) driver.State {
	holds := w.ahead == 0
	switch mode {
	case driver.Shared:
		holds = w.shared == w.ahead
		w.shared++
	case driver.Counted:
		holds = w.counted == w.ahead && w.ahead < limit
		w.counted++
	case driver.Exclusive:
	}
	w.ahead++
	if holds {
		return driver.Holding
	}
	return driver.Waiting
}
