// Package address holds what the stores share in reading an address: its login
// and hosts, its parameters, and its TLS files. No error of it shows a password.
package address

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/rawurl"
)

// ErrUnreadable is for an address whose parts cannot be told apart.
var ErrUnreadable = errors.New(rawurl.Advice)

// Register is driver.Register for a store that reads the text of its addresses
// itself. An error from read is reported as driver.ErrInvalid.
func Register[T any](scheme string, read func(text string) (T, error), open func(context.Context, T) (driver.Driver, error)) {
	driver.Register(rawurl.Unread+scheme, func(ctx context.Context, u *url.URL) (driver.Driver, error) {
		target, err := read(u.Opaque)
		if err != nil {
			return nil, fmt.Errorf("%w %s URL: %w", driver.ErrInvalid, scheme, err)
		}
		return open(ctx, target)
	})
}

// Parse is url.Parse for what that refuses and the stores' own tools take: a
// password with characters such as ^ or #, and any list of hosts.
func Parse(text string) (*url.URL, error) {
	split := rawurl.Split(text)
	user, rest, err := CutLogin(split)
	if err != nil {
		return nil, err
	}
	end := strings.IndexAny(rest+"/", "/?#")
	hosts, hostsOK := readHosts(rest[:end])
	u, ok := rawurl.Parse(split.Scheme + "://" + rest[end:])
	if !ok || !hostsOK {
		return nil, ErrUnreadable
	}
	u.User, u.Host = user, strings.Join(hosts, ",")
	return u, nil
}

func readHosts(list string) (hosts []string, ok bool) {
	for host := range strings.SplitSeq(list, ",") {
		u, err := url.Parse("host://" + host)
		// With = or ; it is a .NET connection string, whose password a dial error would show.
		if err != nil || u.User != nil || strings.ContainsAny(host, "=;") {
			return nil, false
		}
		hosts = append(hosts, u.Host)
	}
	return hosts, true
}

// Servers returns a URL's hosts as host:port.
func Servers(u *url.URL, defaultPort string) (servers []string, err error) {
	for i, host := range strings.Split(u.Host, ",") {
		server := url.URL{Host: host}
		name, port := server.Hostname(), cmp.Or(server.Port(), defaultPort)
		if name == "" {
			return nil, fmt.Errorf("a host is missing; write each server as host or host:%s", defaultPort)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || strings.Contains(name, ":") && host[0] != '[' {
			// It is not quoted: with a mistyped @, it is the user and password.
			return nil, fmt.Errorf("server %d is not a host:port, with a port from 1 to 65535", i+1)
		}
		servers = append(servers, net.JoinHostPort(name, port))
	}
	return servers, nil
}

var queryStart = regexp.MustCompile(`(?s)\?.*=`)

// CutLogin returns a URL's user and password, and all from its hosts on. As for
// psql and redis-cli, the login is what stands before an @, unless that can be
// read as hosts with a path or parameters.
func CutLogin(text rawurl.Text) (user *url.Userinfo, rest string, err error) {
	rest, hasHosts := strings.CutPrefix(text.Rest, "//")
	login, after, found := strings.Cut(rest, "@")
	if !hasHosts || !found || queryStart.MatchString(login) {
		return nil, rest, nil
	}
	// redis-cli takes a slash, which the keys of Redis services often have. Elsewhere
	// one may begin a path with an @ in it.
	if strings.Contains(login, "/") && text.Scheme != "redis" && text.Scheme != "rediss" {
		return nil, rest, nil
	}
	end := len(login)
	if i := strings.LastIndex(after[:strings.IndexAny(after+"/", "/?#")], "@"); i >= 0 {
		end += 1 + i // the password has an @ of its own
	}
	name, password, hasPassword := strings.Cut(rest[:end], ":")
	name, nameErr := url.PathUnescape(name)
	password, passwordErr := url.PathUnescape(password)
	if nameErr != nil || passwordErr != nil {
		return nil, "", ErrUnreadable
	}
	if hasPassword {
		return url.UserPassword(name, password), rest[end+1:], nil
	}
	return url.User(name), rest[end+1:], nil
}
