package redisconn

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/baton/baton/driver"
)

// A Target is what a URL says.
type Target struct {
	Settings
	Options redis.UniversalOptions
	Params  map[string]string // every parameter, by its name in lower case
}

var (
	commonParams   = []string{"replicas", "restart_grace"}
	sentinelParams = []string{"sentinel_username", "sentinel_password"}
	tlsParams      = []string{"tls_ca", "tls_cert", "tls_key", "tls_server_name"}
)

// ParseURL reads a URL whose scheme is redis or rediss, alone or with +sentinel
// or +cluster. The caller's own parameters are allowed and left to it.
func ParseURL(u *url.URL, own ...string) (*Target, error) {
	base, topology, _ := strings.Cut(u.Scheme, "+")
	known := slices.Concat(commonParams, own)
	if topology == "sentinel" {
		known = append(known, sentinelParams...)
	}
	if base == "rediss" {
		known = append(known, tlsParams...)
	}
	t := &Target{Settings: Settings{Replicas: AnyReplica}, Options: redis.UniversalOptions{
		Username: u.User.Username(),
		// RESP2 with no extras makes the handshake one round trip.
		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		// Package baton retries, with the lease in mind.
		ContextTimeoutEnabled: true,
		MaxRetries:            -1,
		DialerRetries:         1,
		// Connections are made on demand, and batching keeps them few.
		PoolSize:         128,
		PipelinePoolSize: -1,
	}}
	t.Options.Password, _ = u.User.Password()

	var err error
	if t.Params, err = parseQuery(u, known); err != nil {
		return nil, err
	}
	if err := t.readServers(u, topology); err != nil {
		return nil, err
	}
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	if base == "rediss" {
		if t.Options.TLSConfig, err = t.tlsConfig(); err != nil {
			return nil, err
		}
	}
	if topology == "sentinel" {
		t.outlastASentinel()
	}
	return t, nil
}

// outlastASentinel lets the client connect while a Sentinel hangs. go-redis asks
// the Sentinels within a dial and waits for each to answer or time out, and by
// default that takes as long as the whole dial may.
func (t *Target) outlastASentinel() {
	const step = 2 * waitLimit
	t.Options.ReadTimeout = step
	t.Options.Dialer = redis.NewDialer(&redis.Options{DialTimeout: step, TLSConfig: t.Options.TLSConfig})
	t.Options.DialTimeout = 5 * step // its Sentinel twice, then all of them, then the primary
}

// Client returns a new client, which has not connected yet.
func (t *Target) Client() redis.UniversalClient { return redis.NewUniversalClient(&t.Options) }

func invalid(problem string) error { return fmt.Errorf("%w store URL: %s", driver.ErrInvalid, problem) }

func parseQuery(u *url.URL, known []string) (map[string]string, error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil || u.Fragment != "" {
		return nil, invalid("write parameters as ?name=value&name=value, with any of # % ; percent-encoded")
	}
	params := map[string]string{}
	for name, values := range query {
		name = strings.ToLower(strings.TrimSpace(name))
		switch _, seen := params[name]; {
		case slices.Contains(known, name) && (seen || len(values) > 1):
			return nil, invalid("parameter " + name + " is given twice")
		case name == "sentinel_password" && slices.Contains(known, name):
			params[name] = values[0]
		case slices.Contains(known, name):
			params[name] = strings.TrimSpace(values[0])
		case slices.Contains(tlsParams, name):
			return nil, invalid("parameter " + name + " needs TLS, as in rediss://")
		case strings.Contains(u.RawQuery, "password"): // the name may be the rest of a password with an & in it
			return nil, invalid("unknown parameter; use " + strings.Join(known, ", "))
		default:
			return nil, invalid(fmt.Sprintf("unknown parameter %q; use %s", name, strings.Join(known, ", ")))
		}
	}
	return params, nil
}

func (t *Target) readServers(u *url.URL, topology string) error {
	port, db := "6379", strings.Trim(u.Path, "/")
	switch topology {
	case "sentinel":
		port = "26379"
		if t.Options.MasterName, db, _ = strings.Cut(db, "/"); t.Options.MasterName == "" {
			return invalid("name the primary, as in redis+sentinel://h1:26379,h2:26379/mymaster")
		}
		t.Options.SentinelUsername, t.Options.SentinelPassword = t.Params["sentinel_username"], t.Params["sentinel_password"]
	case "cluster":
		t.Options.IsClusterMode = true
		if db != "" && db != "0" {
			return invalid("a Cluster has database 0 only")
		}
	default:
		if strings.Contains(u.Host, ",") {
			return invalid("several hosts need redis+sentinel://, redis+cluster:// or redlock://")
		}
	}
	if db != "" {
		n, err := strconv.ParseUint(db, 10, 31)
		if err != nil {
			return invalid("the path must end in a database number, such as /0, or have none")
		}
		t.Options.DB = int(n)
	}
	for host := range strings.SplitSeq(u.Host, ",") {
		server := url.URL{Host: host}
		if server.Port() == "" {
			server.Host = net.JoinHostPort(server.Hostname(), port)
		}
		if n, err := strconv.ParseUint(server.Port(), 10, 16); err != nil || n == 0 || server.Hostname() == "" {
			return invalid("each server needs a host, and a port from 1 to 65535 if it has one")
		}
		t.Options.Addrs = append(t.Options.Addrs, server.Host)
	}
	return nil
}

func (t *Target) readSettings() error {
	if text, ok := t.Params["replicas"]; ok {
		n, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return invalid(fmt.Sprintf("replicas=%q is not a count such as 0 or 1", text))
		}
		t.Replicas = int(n)
	}
	if text, ok := t.Params["restart_grace"]; ok {
		d, err := time.ParseDuration(strings.ToLower(text))
		if err != nil && strings.Trim(text, "0123456789.") == "" {
			d, err = time.ParseDuration(text + "s")
		}
		if err != nil || d < 0 || d > math.MaxInt64/2 {
			return invalid(fmt.Sprintf("restart_grace=%q is not a duration such as 30s", text))
		}
		t.RestartGrace = d
	}
	return nil
}

func (t *Target) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.Params["tls_server_name"]}
	if path, ok := t.Params["tls_ca"]; ok {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, invalid("tls_ca: " + err.Error())
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, invalid(fmt.Sprintf("tls_ca: %q has no PEM certificate", path))
		}
	}
	if cert, key := t.Params["tls_cert"], t.Params["tls_key"]; cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, invalid("tls_cert and tls_key must name a certificate and its key: " + err.Error())
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
