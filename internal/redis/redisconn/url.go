package redisconn

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/address"
)

// A Target is what a URL says.
type Target struct {
	Settings
	Options redis.UniversalOptions
	Params  address.Params // every parameter, by its name in lower case

	user string // for a password from elsewhere, with which a lone word before the @ is the user
}

var (
	commonParams   = []string{"replicas", "restart_grace", "failover_grace", "db", "username", "password", "client_name"}
	sentinelParams = []string{"sentinel_username", "sentinel_password"}
	// checkParams are how redis-py and go-redis ask for fewer checks of a certificate.
	checkParams = []string{"ssl_cert_reqs", "ssl_check_hostname", "skip_verify"}

	aliases = map[string]string{
		"ssl": "tls", "ssl_ca_certs": "tls_ca", "ssl_certfile": "tls_cert", "ssl_keyfile": "tls_key", "virtual_host": "db",
	}
	// ignored tune other clients' pools and retries. baton sets its own by the lease.
	ignored = []string{
		"protocol", "dial_timeout", "read_timeout", "write_timeout", "pool_size", "pool_timeout", "min_idle_conns", "max_idle_conns",
		"max_retries", "conn_max_idle_time", "conn_max_lifetime", "socket_timeout", "socket_connect_timeout", "socket_keepalive",
		"health_check_interval", "retry_on_timeout", "max_connections", "decode_responses", "encoding", "timeout", "family",
	}
)

// ParseURL reads a URL whose scheme is redis or rediss, alone or with +sentinel
// or +cluster, or redis+unix. The caller's own parameters are allowed and left to it.
func ParseURL(u *url.URL, own ...string) (*Target, error) {
	base, topology, _ := strings.Cut(u.Scheme, "+")
	known := slices.Concat(commonParams, own)
	if topology == "sentinel" {
		known = append(known, sentinelParams...)
	}
	known = slices.Concat(known, address.TLSParams, checkParams)
	t := &Target{Settings: Settings{Replicas: AnyReplica, FailoverGrace: storekit.DefaultGrace}, Options: redis.UniversalOptions{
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

	var err error
	syntax := address.Syntax{Known: known, Aliases: aliases, Ignored: ignored, AllowEmpty: true}
	if t.Params, err = syntax.ReadURL(u); err != nil {
		return nil, fmt.Errorf("%w store URL: %w", driver.ErrInvalid, err)
	}
	t.Prefix = t.Params["prefix"]
	t.readLogin(u.User)
	if err := t.readServers(u, topology); err != nil {
		return nil, err
	}
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	if t.Options.TLSConfig, err = t.tlsConfig(base == "rediss"); err != nil {
		return nil, fmt.Errorf("%w store URL: %w", driver.ErrInvalid, err)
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
	const step = 2 * WaitLimit
	t.Options.ReadTimeout = step
	t.Options.Dialer = redis.NewDialer(&redis.Options{DialTimeout: step, TLSConfig: t.Options.TLSConfig})
	t.Options.DialTimeout = 5 * step // its Sentinel twice, then all of them, then the primary
}

// Client returns a new client, which has not connected yet.
func (t *Target) Client() redis.UniversalClient {
	client := redis.NewUniversalClient(&t.Options)
	switch client := client.(type) {
	case *redis.Client:
		ReportNoRoom(client)
	case *redis.ClusterClient:
		client.OnNewNode(ReportNoRoom)
	}
	return client
}

func invalid(problem string) error { return fmt.Errorf("%w store URL: %s", driver.ErrInvalid, problem) }

func (t *Target) readServers(u *url.URL, topology string) (err error) {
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
	case "unix":
		if u.Host != "" || db == "" {
			return invalid("write a socket as redis+unix:///path/redis.sock?db=0, with three slashes")
		}
		t.Options.Addrs = []string{u.Path} // go-redis knows a socket by its first slash
		return t.readDatabase("")
	default:
		if strings.Contains(u.Host, ",") {
			return invalid("several hosts need redis+sentinel://, redis+cluster:// or redlock://")
		}
	}
	if t.Options.Addrs, err = address.Servers(u, port); err != nil {
		return invalid(err.Error())
	}
	return t.readDatabase(db)
}

func (t *Target) readDatabase(inPath string) error {
	n, err := strconv.ParseUint(cmp.Or(inPath, t.Params["db"], "0"), 10, 31)
	switch {
	case err != nil && inPath == "":
		return invalid("parameter db must be a database number")
	case err != nil:
		return invalid("the path must end in a database number, such as /0, or have none")
	case inPath != "" && cmp.Or(t.Params["db"], inPath) != inPath: // clients differ in which one wins
		return invalid("the path and parameter db name different databases")
	case n != 0 && t.Options.IsClusterMode:
		return invalid("a Cluster has database 0 only")
	}
	t.Options.DB = int(n)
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
	for name, setting := range map[string]*time.Duration{"restart_grace": &t.RestartGrace, "failover_grace": &t.FailoverGrace} {
		d, err := t.Params.Grace(name, *setting)
		if err != nil {
			return invalid(err.Error())
		}
		*setting = d
	}
	t.HasRestartGrace = t.Params.Has("restart_grace")
	return nil
}

func (t *Target) tlsConfig(byScheme bool) (*tls.Config, error) {
	config, err := t.Params.TLS(byScheme)
	if err != nil {
		return nil, err
	}
	if config == nil {
		if i := slices.IndexFunc(checkParams, t.Params.Has); i >= 0 {
			return nil, fmt.Errorf("parameter %s needs TLS, as in rediss://", checkParams[i])
		}
		return nil, nil
	}
	skip, skipErr := t.Params.Bool("skip_verify", false)
	checkName, nameErr := t.Params.Bool("ssl_check_hostname", true)
	if err := cmp.Or(skipErr, nameErr); err != nil {
		return nil, err
	}
	switch strings.TrimPrefix(strings.ToLower(t.Params["ssl_cert_reqs"]), "cert_") {
	case "none":
		skip = true
	case "required", "optional": // the same to a client
		skip = false
	default:
		if t.Params.Has("ssl_cert_reqs") {
			return nil, errors.New("parameter ssl_cert_reqs is none, optional or required")
		}
	}
	switch {
	case skip && t.Params.Has("tls_ca"), (skip || !checkName) && t.Params.Has("tls_server_name"):
		return nil, errors.New("to skip the check of the certificate contradicts naming its authority or its name")
	case skip:
		config.InsecureSkipVerify = true
	case !checkName:
		address.AcceptAnyName(config)
	}
	return config, nil
}
