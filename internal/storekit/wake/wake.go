// Package wake routes a store's wake-ups to the claims of one client.
package wake

import (
	"maps"
	"slices"
	"sync"

	"github.com/baton/baton/driver"
)

// A Board knows how to reach the claims that may be waiting. The zero Board is
// ready for use.
type Board struct {
	mu     sync.Mutex
	notify map[string]func(driver.Notice)
}

// Add must come before the claim is sent to the store, since a wake-up can
// overtake the reply.
func (b *Board) Add(c driver.Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notify == nil {
		b.notify = map[string]func(driver.Notice){}
	}
	b.notify[c.ID] = c.Notify
}

// Remove forgets a claim that holds, is gone, or is being released.
func (b *Board) Remove(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.notify, id)
}

// Notify passes a notice to the claim with this ID, if it is on the board.
func (b *Board) Notify(id string, n driver.Notice) {
	b.mu.Lock()
	notify := b.notify[id]
	b.mu.Unlock()
	if notify != nil {
		notify(n)
	}
}

// HintAll makes every claim ask again, for when wake-ups may have been lost.
func (b *Board) HintAll() {
	b.mu.Lock()
	all := slices.Collect(maps.Values(b.notify))
	b.mu.Unlock()
	for _, notify := range all {
		notify(driver.Notice{})
	}
}
