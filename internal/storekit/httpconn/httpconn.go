// Package httpconn holds what the stores that speak HTTP share: the check of a
// server's URL, and the set-up of their connections.
package httpconn

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Tune bounds a transport's connections, and the time that it takes to make one.
func Tune(t *http.Transport) {
	const conns = 64
	t.MaxConnsPerHost, t.MaxIdleConnsPerHost, t.IdleConnTimeout = conns, conns, time.Minute
	t.DialContext, t.TLSHandshakeTimeout = (&net.Dialer{Timeout: 5 * time.Second}).DialContext, 5*time.Second
}

// Endpoint checks a parameter that names a server. Its error does not quote it.
func Endpoint(param, value string) (*url.URL, error) {
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(value, "@") || u.RawQuery != "" {
		return nil, fmt.Errorf("write parameter %s as https://host:port, with no user or password", param)
	}
	return u, nil
}
