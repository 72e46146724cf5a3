package kubestore

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/address"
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

// noteAnswer takes in what the server made of a login. It returns an error for a 401 that may pass.
func (a *api) noteAnswer(l login, status int) error {
	token := l.token
	if a.plugin != nil {
		token = "" // each run may print another, for the same login
	}
	switch {
	case status < 300, status == http.StatusNotFound, status == http.StatusConflict:
		a.logins.Accepted(token)
	case status == http.StatusUnauthorized:
		if a.plugin != nil {
			a.plugin.rejected(l)
		}
		if a.logins.Rejected(token) {
			return &driver.NotNow{After: 250 * time.Millisecond, Err: &statusError{status, "it took this login before"}}
		}
	}
	return nil
}
