package pgurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/baton/baton/internal/storekit/address"
)

var (
	// handled are the parameters that never reach pgx or the server.
	handled = slices.Concat(address.TLSParams, []string{
		"schema", "poll", "failover_grace", "hostaddr", "fallback_application_name", "requiressl", "ssl_min_protocol_version",
		"ssl_max_protocol_version", "gssencmode",
	}, unsupported)

	// unsupported are libpq's checks of the server that pgx cannot make.
	unsupported = []string{"sslcrl", "sslcrldir", "requirepeer"}

	syntax = address.Syntax{
		Known: slices.Concat(handled, []string{
			"host", "port", "dbname", "user", "password", "passfile", "service", "options", "application_name", "search_path",
			"connect_timeout", "target_session_attrs", "channel_binding", "pool_max_conns",
			"sslmode", "sslrootcert", "sslcert", "sslkey", "ssl", "sslfactory", "sslaccept",
		}),
		Aliases: map[string]string{
			"connection_limit": "pool_max_conns", "currentSchema": "search_path", "ApplicationName": "application_name",
			"connectTimeout": "connect_timeout", "channelBinding": "channel_binding", "ssl_mode": "sslmode",
		},
		Ignored: []string{
			// libpq. Go sends keep-alives, and baton bounds each request and finds the primary.
			"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout",
			"sslcompression", "gsslib", "gssdelegation", "load_balance_hosts",
			// Prisma and Supabase
			"pgbouncer", "pool_timeout", "socket_timeout", "statement_cache_size", "supa", "workaround", "pool_mode",
			// node-postgres, postgres.js and lib/pq
			"uselibpqcompat", "prepare", "binary_parameters", "disable_prepared_binary_result",
			// JDBC
			"loginTimeout", "socketTimeout", "tcpKeepAlive", "prepareThreshold", "reWriteBatchedInserts", "stringtype",
			"targetServerType", "loadBalanceHosts", "assumeMinServerVersion", "preferQueryMode", "preparedStatementCacheQueries",
			"defaultRowFetchSize", "autosave",
			// Rails, Doctrine and SQLAlchemy
			"pool", "encoding", "prepared_statements", "advisory_locks", "serverVersion", "charset", "prepared_statement_cache_size",
		},
		LastWins: true, AllowEmpty: true, KeepOthers: true,
	}
)

// tidy puts the values of a URL's parameters as pgx wants them, and turns the
// frameworks' ways to ask for TLS into sslmode.
func tidy(params address.Params, jdbc bool) error {
	for _, name := range []string{"sslmode", "ssl", "sslaccept", "target_session_attrs"} {
		if params.Has(name) {
			params[name] = strings.ToLower(params[name])
		}
	}
	if params.Has("connect_timeout") { // whole seconds to libpq
		limit, err := params.Duration("connect_timeout", 0)
		if err != nil {
			return err
		}
		params["connect_timeout"] = fmt.Sprintf("%.0f", math.Ceil(limit.Seconds()))
	}
	mode := params["ssl"] // asyncpg has a mode there
	switch mode {
	case "true", "1":
		mode = "require"
	case "false", "0":
		mode = "disable"
	}
	switch factory := params["sslfactory"]; {
	case factory != "" && !strings.HasSuffix(factory, ".NonValidatingFactory"):
		return errors.New("sslfactory names Java code; use sslmode and sslrootcert")
	case jdbc && factory == "" && params.Has("ssl") && (mode == "require" || mode == ""):
		mode = "verify-full"
	}
	// Beside a demand for TLS, a mode that does without it does not count.
	if demand := mode != "" && mode != "disable"; !demand || !slices.Contains([]string{"allow", "prefer"}, params["sslmode"]) {
		mode = cmp.Or(params["sslmode"], mode)
	}
	switch {
	case !slices.Contains([]string{"", "strict", "accept_invalid_certs"}, params["sslaccept"]):
		return errors.New("sslaccept is neither strict nor accept_invalid_certs")
	case params["sslaccept"] == "strict" && mode != "disable":
		params["sslmode"] = "verify-full"
	case mode == "no-verify": // node-postgres
		params["sslmode"] = "require"
	case mode != "":
		params["sslmode"] = mode
	}
	delete(params, "ssl")
	delete(params, "sslfactory")
	delete(params, "sslaccept")
	return nil
}

var (
	disablesTLS = regexp.MustCompile(`(?i)\bsslmode\s*=\s*'?disable`)
	verifiesTLS = regexp.MustCompile(`(?i)\bsslmode\s*=\s*'?verify-`)
)

// translate returns the parameters for pgx and the server. first is what pgx made
// of the address without them.
func translate(params address.Params, first *pgconn.Config, src source) (address.Params, error) {
	for _, name := range unsupported {
		if params[name] != "" {
			return nil, fmt.Errorf("baton cannot make the check that %s asks for", name)
		}
	}
	if !slices.Contains([]string{"", "disable", "prefer"}, strings.ToLower(params["gssencmode"])) {
		return nil, errors.New("baton has no GSSAPI encryption, so gssencmode must be disable or prefer")
	}
	native := maps.Clone(params)
	maps.DeleteFunc(native, func(name, _ string) bool { return slices.Contains(handled, name) })
	if native["client_encoding"] == "auto" { // libpq's word, which the server does not know
		delete(native, "client_encoding")
	}
	if name := params["fallback_application_name"]; name != "" && !native.Has("application_name") {
		native["application_name"] = name
	}
	if network, _ := pgconn.NetworkAddress(first.Host, first.Port); network == "unix" && params["hostaddr"] != "" {
		native["host"] = params["hostaddr"]
	}

	on, onErr := params.Bool("tls", params.AsksForTLS())
	required, requiredErr := params.Bool("requiressl", false)
	mayBePlain := slices.ContainsFunc(ways(first), func(way *pgconn.FallbackConfig) bool { return way.TLSConfig == nil })
	switch {
	case onErr != nil || requiredErr != nil:
		return nil, cmp.Or(onErr, requiredErr)
	case (on || required) && disablesTLS.MatchString(src.text):
		return nil, errors.New("sslmode=disable contradicts the rest of the URL")
	case on:
		native["sslmode"] = "verify-full"
	case required && mayBePlain && !verifiesTLS.MatchString(src.text):
		native["sslmode"] = "require"
	}
	return native, nil
}

var tlsVersions = map[string]uint16{
	"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// applyTLS adds the tls_ parameters and libpq's bounds on the version.
func applyTLS(params address.Params, config *pgconn.Config) error {
	own, err := params.TLS(false)
	if err != nil {
		return err
	}
	least, leastOK := tlsVersions[strings.ToLower(params["ssl_min_protocol_version"])]
	most, mostOK := tlsVersions[strings.ToLower(params["ssl_max_protocol_version"])]
	if !leastOK || !mostOK {
		return errors.New("write ssl_min_protocol_version and ssl_max_protocol_version as TLSv1.2 or TLSv1.3")
	}
	for _, way := range ways(config) {
		c := way.TLSConfig
		if c == nil {
			continue
		}
		c.MinVersion, c.MaxVersion = max(least, tls.VersionTLS12), most
		if own != nil {
			c.RootCAs, c.ServerName = cmp.Or(own.RootCAs, c.RootCAs), cmp.Or(own.ServerName, c.ServerName)
			c.Certificates = append(own.Certificates, c.Certificates...)
		}
	}
	return nil
}

// applyHostAddr gives each host the address that stands at its place in hostaddr.
func applyHostAddr(params address.Params, config *pgconn.Config) error {
	if params["hostaddr"] == "" {
		return nil
	}
	hosts := slices.CompactFunc(ways(config), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
	addrs := strings.Split(params["hostaddr"], ",")
	if len(addrs) != len(hosts) {
		return errors.New("hostaddr needs one address for each host")
	}
	byHost := map[string][]string{}
	for i, way := range hosts {
		byHost[way.Host] = append(byHost[way.Host], cmp.Or(addrs[i], way.Host))
	}
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return byHost[host], nil }
	return nil
}
