package kubestore

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/address"
)

const (
	// rejectionPasses is how long a server may reject a login that it has taken, until that counts as meant.
	rejectionPasses = time.Minute
	rejectedPause   = 250 * time.Millisecond
)

// A login is what one request identifies itself with.
type login struct {
	token  string
	client *http.Client // has a plugin's certificate; else nil
}

func (a *api) login(ctx context.Context) (login, error) {
	if a.plugin != nil {
		return a.plugin.login(ctx)
	} else if a.tokenFile == "" {
		return login{token: a.token}, nil
	}
	token, err := os.ReadFile(a.tokenFile)
	if err != nil {
		return login{}, fmt.Errorf("%w: token_file cannot be read: %w", driver.ErrRefused, address.WithoutPath(err))
	}
	return login{token: strings.TrimSpace(string(token))}, nil
}

// An acceptance remembers the latest login that the server took. A server answers 401
// also when it cannot reach whatever checks logins for it.
type acceptance struct {
	mu            sync.Mutex
	token         *string // empty for a login without one
	rejectedSince time.Time
}

// passes takes in an answer, and reports whether it is a 401 that may pass.
func (a *acceptance) passes(token string, status int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case status < 300 || status == http.StatusNotFound || status == http.StatusConflict:
		a.token, a.rejectedSince = &token, time.Time{}
	case status == http.StatusUnauthorized && a.token != nil && *a.token == token:
		if a.rejectedSince.IsZero() {
			a.rejectedSince = time.Now()
		}
		return time.Since(a.rejectedSince) < rejectionPasses
	}
	return false
}
