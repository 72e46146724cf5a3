// Package clusterurl reads the URLs of ZooKeeper and etcd, which have one form:
// scheme://user:password@host:port,host:port/path?tls=true.
package clusterurl

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/address"
)

// A Target is what a URL says.
type Target struct {
	Servers        []string // host:port
	Path           string   // without a trailing slash; empty if there is none
	User, Password string
	TLS            *tls.Config // nil for none
}

// Parse gives a host without a port the default one. Its errors match
// driver.ErrInvalid.
func Parse(u *url.URL, defaultPort string) (Target, error) {
	t, err := parse(u, defaultPort)
	if err != nil {
		return Target{}, fmt.Errorf("%w %s URL: %w", driver.ErrInvalid, u.Scheme, err)
	}
	return t, nil
}

func parse(u *url.URL, defaultPort string) (t Target, err error) {
	for i, host := range strings.Split(u.Host, ",") {
		server := url.URL{Host: host}
		port := cmp.Or(server.Port(), defaultPort)
		if server.Hostname() == "" {
			return t, fmt.Errorf("a host is missing, as in %s://host1:%s,host2:%[2]s/path", u.Scheme, defaultPort)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 ||
			strings.Contains(server.Hostname(), ":") && !strings.HasPrefix(host, "[") {
			// It is not quoted: with a mistyped @, it is the user and password.
			return t, fmt.Errorf("server %d is not a host:port", i+1)
		}
		t.Servers = append(t.Servers, net.JoinHostPort(server.Hostname(), port))
	}
	t.Path = strings.TrimRight(u.Path, "/")
	t.User = u.User.Username()
	t.Password, _ = u.User.Password()
	if (t.User == "") != (t.Password == "") {
		return t, fmt.Errorf("give both a user and a password, as in %s://user:password@host", u.Scheme)
	}
	params, err := address.Syntax{Known: address.TLSParams}.ReadURL(u)
	if err == nil {
		t.TLS, err = params.TLS(false)
	}
	return t, err
}
