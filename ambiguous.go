package baton

import (
	"context"

	"github.com/baton/baton/internal/holds"
)

func init() { holds.Ambiguous = ambiguous }

func ambiguous(ctx context.Context, name string) bool {
	var inner *Locker
	for lock := range carriedBy(ctx).all() {
		if lock.claim.name != name || lock.isUnlocked() {
			continue
		}
		if inner != nil && inner != lock.claim.locker {
			return true
		}
		inner = lock.claim.locker
	}
	return false
}
