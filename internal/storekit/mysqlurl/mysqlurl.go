// Package mysqlurl reads MySQL addresses: URLs, and the DSNs of go-sql-driver/mysql.
package mysqlurl

import (
	"cmp"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/rawurl"
	"github.com/baton/baton/internal/storekit/address"
)

var (
	// driverParams go to the driver. It would send any other to the server as a
	// SET statement, which is seldom what the user meant.
	driverParams = []string{
		"allowCleartextPasswords", "allowNativePasswords", "charset", "collation",
		"parseTime", "loc", "clientFoundRows", "interpolateParams", "multiStatements", "time_zone", "maxAllowedPacket",
	}

	syntax = address.Syntax{
		Known: slices.Concat(
			[]string{"poll", "failover_grace", "replicas", "socket", "user", "password", "timeout", "readTimeout", "writeTimeout"},
			driverParams, address.TLSParams, tlsParams),
		Aliases: map[string]string{
			"unix_socket": "socket", "socketPath": "socket", "connect_timeout": "timeout", "sslMode": "ssl-mode",
			"ssl_verify_identity": "ssl-verify-server-cert", "ssl_verify_cert": "verifyServerCertificate",
			"sslcert": "ssl-ca", // Prisma's name for the authority
		},
		Ignored: []string{
			// JDBC
			"serverTimezone", "connectionTimeZone", "useUnicode", "characterEncoding", "autoReconnect", "allowPublicKeyRetrieval",
			"useLegacyDatetimeCode", "zeroDateTimeBehavior", "rewriteBatchedStatements", "cachePrepStmts", "useServerPrepStmts",
			"allowMultiQueries", "createDatabaseIfNotExist", "connectTimeout", "socketTimeout", "tcpKeepAlive",
			// Prisma, Node, Rails and Doctrine
			"connection_limit", "pool_timeout", "socket_timeout", "connectionLimit", "timezone", "pool", "encoding", "reconnect", "serverVersion",
			// go-sql-driver/mysql
			"checkConnLiveness", "columnsWithAlias", "compress", "rejectReadOnly", "timeTruncate",
		},
		LastWins: true, AllowEmpty: true,
	}
)

// A Target is what an address says.
type Target struct {
	Hosts  []*mysql.Config
	Params address.Params
}

// Connectors returns one for each host.
func (t *Target) Connectors(adjust ...func(*mysql.Config)) (connectors []sqldriver.Connector, err error) {
	for _, config := range t.Hosts {
		for _, change := range adjust {
			change(config)
		}
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return nil, fmt.Errorf("%w mysql URL: %w", driver.ErrInvalid, err)
		}
		connectors = append(connectors, connector)
	}
	return connectors, nil
}

// Parse reads an address.
func Parse(text string) (*Target, error) {
	split := rawurl.Split(text)
	u, err := toURL(text, split)
	if err != nil {
		return nil, err
	}
	database := strings.TrimPrefix(u.Path, "/")
	if database == "" {
		return nil, fmt.Errorf("name a host and a database, as in %s://user:password@host:3306/database", u.Scheme)
	}
	if !strings.Contains(u.Fragment, "=") { // it has cut off no parameter
		u.Fragment = ""
	}
	params, err := syntax.ReadURL(u)
	if err != nil {
		return nil, err
	}
	// Only the parameters go through the DSN, which cannot hold every user or password.
	common, err := mysql.ParseDSN("/?" + driverQuery(params))
	if err != nil {
		return nil, err
	}
	for name, limit := range map[string]*time.Duration{"timeout": &common.Timeout, "readTimeout": &common.ReadTimeout, "writeTimeout": &common.WriteTimeout} {
		if *limit, err = params.Duration(name, 0); err != nil {
			return nil, err
		}
	}
	password, _ := u.User.Password()
	common.User, common.Passwd = cmp.Or(params["user"], u.User.Username()), cmp.Or(params["password"], password)
	common.DBName, common.Logger = database, &mysql.NopLogger{}
	if err := applyTLS(params, split, common); err != nil {
		return nil, err
	}

	t, hosts := &Target{Params: params}, strings.Split(u.Host, ",")
	for i, host := range hosts {
		if host == "" && len(hosts) > 1 {
			return nil, errors.New("one of the hosts is empty")
		}
		if slices.Contains(hosts[:i], host) {
			continue
		}
		config, server := common.Clone(), url.URL{Host: host}
		config.Addr = net.JoinHostPort(cmp.Or(server.Hostname(), "localhost"), cmp.Or(server.Port(), "3306"))
		if params.Has("socket") {
			config.Net, config.Addr = "unix", params["socket"]
		}
		t.Hosts = append(t.Hosts, config)
	}
	return t, nil
}

// dsnForm finds where a DSN's parameters begin. The driver would take a slash in
// one of them for the start of the database.
var dsnForm = regexp.MustCompile(`(?s)^((?:.*@)?(?:tcp|unix)\([^()]*\)/[^?/@]*)(?:\?(.*))?$`)

// toURL has the driver read a DSN. After mysql:// its login is percent-encoded, as
// in any URL.
func toURL(text string, split rawurl.Text) (*url.URL, error) {
	dsn := split.Rest
	var user *url.Userinfo
	if !split.Bare {
		var err error
		if user, dsn, err = address.CutLogin(split); err != nil {
			return nil, err
		}
		if !strings.HasPrefix(dsn, "tcp(") && !strings.HasPrefix(dsn, "unix(") {
			return address.Parse(text)
		}
	}
	found := dsnForm.FindStringSubmatch(dsn)
	if found == nil {
		return nil, address.ErrUnreadable
	}
	config, err := mysql.ParseDSN(found[1])
	if err != nil || !split.Bare && config.User+config.Passwd != "" {
		return nil, address.ErrUnreadable
	}
	u := &url.URL{
		Scheme: split.Scheme, User: cmp.Or(user, url.UserPassword(config.User, config.Passwd)),
		Host: config.Addr, Path: "/" + config.DBName, RawQuery: found[2],
	}
	if config.Net == "unix" {
		u.Host, u.RawQuery = "", "socket="+url.QueryEscape(config.Addr)+"&"+u.RawQuery
	}
	return u, nil
}

func driverQuery(params address.Params) string {
	query := url.Values{}
	for _, name := range driverParams {
		value, ok := params[name]
		if !ok {
			continue
		}
		if name == "time_zone" {
			value = "'" + strings.NewReplacer("'", "", `\`, "").Replace(value) + "'"
		}
		query.Set(name, value)
	}
	// The driver does not unescape every value, and charset is a list.
	return strings.ReplaceAll(query.Encode(), "%2C", ",")
}
