package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/password"
)

// ErrLogin is the refusal of a user name or password. It says nothing about the user's rights.
var ErrLogin = fmt.Errorf("%w: redis: wrong user name or password", driver.ErrRefused)

func (t *Target) readLogin(login *url.Userinfo) {
	user := login.Username()
	secret, hasPassword := login.Password()
	t.user = cmp.Or(user, t.Params["username"])
	if !hasPassword && !t.Params.Has("password") && user != "default" {
		user, secret = "", user // as redis-cli reads redis://password@host
	}
	t.Options.Username, t.Options.Password = cmp.Or(user, t.Params["username"]), cmp.Or(secret, t.Params["password"])
	t.Options.ClientName = t.Params["client_name"]
}

// AskForPasswords makes each new connection to a server get its password from the
// context's source, if there is one. Sentinels keep their own.
func (t *Target) AskForPasswords(ctx context.Context) {
	if source := password.From(ctx); source != nil {
		t.Options.CredentialsProviderContext = func(ctx context.Context) (string, string, error) {
			secret, err := source.Fresh(ctx)
			return t.user, secret, err
		}
	}
}

// Classify is the function of that name, but waits out a login that is rejected after one has
// worked, as while the password is being changed.
func (c *Conn) Classify(err error) error {
	switch err = Classify(err); {
	case err == nil && !c.loggedIn.Load():
		c.loggedIn.Store(true)
	case errors.Is(err, ErrLogin) && c.loggedIn.Load():
		return &driver.NotNow{After: 250 * time.Millisecond, Err: storekit.Cause(err)}
	}
	return err
}
