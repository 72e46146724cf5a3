package batch

import "github.com/baton/baton/driver"

// RenewalKey is the [Batcher.Key] of a call that renews c. Only a holder repeats a
// renewal while the first is under way.
func RenewalKey(c driver.Claim) string {
	if !c.Held {
		return ""
	}
	return c.ID + " " + max(c.TTL, c.Keep).String() + " " + c.Name
}
