package httpconn

import (
	"sync"
	"time"
)

// rejectionPasses is how long a server may reject a login that it has accepted, until that counts as meant.
const rejectionPasses = time.Minute

// Logins remembers the latest login that a server accepted. A server also rejects a good
// one when it cannot reach whatever checks logins for it.
//
// A login is named by its token. The name is empty where new credentials are the same login.
type Logins struct {
	mu            sync.Mutex
	accepted      bool
	token         string
	rejectedSince time.Time
}

// Accepted notes that the server took the login.
func (l *Logins) Accepted(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted, l.token, l.rejectedSince = true, token, time.Time{}
}

// Rejected notes that it did not, and reports whether that may pass.
func (l *Logins) Rejected(token string) (mayPass bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.accepted || l.token != token {
		return false
	}
	if l.rejectedSince.IsZero() {
		l.rejectedSince = time.Now()
	}
	return time.Since(l.rejectedSince) < rejectionPasses
}
