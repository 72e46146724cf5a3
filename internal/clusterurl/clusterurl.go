// Package clusterurl reads the URLs of ZooKeeper and etcd, which have one form:
// scheme://user:password@host:port,host:port/path?tls=true.
package clusterurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/baton/baton/driver"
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
	if u.Fragment != "" {
		return t, errors.New("write # as %23")
	}
	params, err := readParams(u.RawQuery)
	if err == nil {
		t.TLS, err = readTLS(params)
	}
	return t, err
}

func readParams(query string) (map[string]string, error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		return nil, err
	}
	params := map[string]string{}
	for key, list := range values {
		key = strings.ToLower(strings.TrimSpace(key))
		switch key {
		case "tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name":
		default:
			return nil, fmt.Errorf("unknown parameter %q; there are tls, tls_ca, tls_cert, tls_key and tls_server_name", key)
		}
		value := strings.TrimSpace(list[0])
		if len(list) > 1 || params[key] != "" || value == "" {
			return nil, fmt.Errorf("parameter %s needs one value", key)
		}
		params[key] = value
	}
	return params, nil
}

// readTLS takes any of the other parameters to mean tls=true.
func readTLS(params map[string]string) (*tls.Config, error) {
	on, err := strconv.ParseBool(strings.ToLower(cmp.Or(params["tls"], strconv.FormatBool(len(params) > 0))))
	switch {
	case err != nil:
		return nil, fmt.Errorf("parameter tls is %q, not true or false", params["tls"])
	case !on && len(params) > 1:
		return nil, fmt.Errorf("tls=%s contradicts the other parameters", params["tls"])
	case !on:
		return nil, nil
	case (params["tls_cert"] == "") != (params["tls_key"] == ""):
		return nil, errors.New("parameters tls_cert and tls_key go together")
	}
	config := &tls.Config{ServerName: params["tls_server_name"], MinVersion: tls.VersionTLS12}
	if file := params["tls_ca"]; file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("tls_ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls_ca: no PEM certificate in %q", file)
		}
	}
	if params["tls_cert"] != "" {
		cert, err := tls.LoadX509KeyPair(params["tls_cert"], params["tls_key"])
		if err != nil {
			return nil, fmt.Errorf("tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}
