// Package clusterurl reads the URLs of ZooKeeper and etcd, which have one form:
// scheme://user:password@host:port,host:port/path?tls=true.
package clusterurl

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/address"
)

// A Target is what a URL says.
type Target struct {
	Servers        []string // host:port
	Path           string   // without a trailing slash; empty if there is none
	User, Password string
	TLS            *tls.Config   // nil for none
	Grace          time.Duration // the wait after a loss of data
}

// Register makes a scheme known to driver.Open. A host without a port gets the default one.
func Register(scheme, defaultPort string, open func(context.Context, Target) (driver.Driver, error)) {
	address.Register(scheme, func(text string) (Target, error) { return Parse(text, defaultPort) }, open)
}

// Parse reads an address.
func Parse(text, defaultPort string) (t Target, err error) {
	u, err := address.Parse(text)
	if err != nil {
		return t, err
	}
	if t.Servers, err = address.Servers(u, defaultPort); err != nil {
		return t, err
	}
	t.Path = strings.TrimRight(u.Path, "/")
	t.User = u.User.Username()
	t.Password, _ = u.User.Password()
	if (t.User == "") != (t.Password == "") {
		return t, fmt.Errorf("give both a user and a password, as in %s://user:password@host", u.Scheme)
	}
	params, err := address.Syntax{Known: append([]string{"failover_grace"}, address.TLSParams...)}.ReadURL(u)
	if err != nil {
		return t, err
	}
	if t.Grace, err = params.Grace("failover_grace", storekit.DefaultGrace); err != nil {
		return t, err
	}
	t.TLS, err = params.TLS(false)
	return t, err
}
