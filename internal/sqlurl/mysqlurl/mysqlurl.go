// Package mysqlurl reads mysql:// URLs.
package mysqlurl

import (
	"cmp"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/driver"
)

// known lists the parameters. The driver would send any other to the server as
// a SET statement, which for "password" is not what the user meant.
var known = []string{
	"socket", "tls", "timeout", "readTimeout", "writeTimeout", "allowCleartextPasswords", "allowNativePasswords",
	"charset", "collation", "parseTime", "loc", "clientFoundRows", "interpolateParams", "multiStatements", "time_zone",
}

// Open returns a pool for the URL, with its settings changed by adjust.
func Open(u *url.URL, adjust ...func(*mysql.Config)) (*sql.DB, error) {
	config, err := parse(u)
	if err != nil {
		return nil, fmt.Errorf("%w MySQL URL: %w", driver.ErrInvalid, err)
	}
	for _, change := range adjust {
		change(config)
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, fmt.Errorf("%w MySQL URL: %w", driver.ErrInvalid, err)
	}
	return sql.OpenDB(connector), nil
}

func parse(u *url.URL) (*mysql.Config, error) {
	database := strings.TrimPrefix(u.Path, "/")
	if database == "" || strings.Contains(u.Host, ",") {
		return nil, fmt.Errorf("name one host and a database, as in %s://user:password@host:3306/database", u.Scheme)
	}
	query, err := parameters(u)
	if err != nil {
		return nil, err
	}
	network, addr := "tcp", net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "3306"))
	if query.Has("socket") {
		network, addr = "unix", query.Get("socket")
		query.Del("socket")
	}
	// The driver does not unescape every value, and charset is a list.
	config, err := mysql.ParseDSN(network + "(" + addr + ")/?" + strings.ReplaceAll(query.Encode(), "%2C", ","))
	if err != nil {
		return nil, err
	}
	config.User, config.DBName = u.User.Username(), database
	config.Passwd, _ = u.User.Password()
	config.Logger = &mysql.NopLogger{}
	return config, nil
}

func parameters(u *url.URL) (url.Values, error) {
	query := url.Values{}
	for key, values := range u.Query() {
		i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(key)) })
		if i < 0 {
			return nil, fmt.Errorf("unknown parameter %q", key)
		}
		value := strings.TrimSpace(values[len(values)-1])
		switch known[i] {
		case "timeout", "readTimeout", "writeTimeout":
			if _, err := strconv.ParseFloat(value, 64); err == nil {
				value += "s"
			}
		case "time_zone":
			value = "'" + strings.NewReplacer("'", "", `\`, "").Replace(value) + "'"
		}
		query.Set(known[i], value)
	}
	return query, nil
}
