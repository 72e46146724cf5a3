// Package pgurl reads postgres:// URLs.
package pgurl

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
)

// Config returns the settings for a URL in libpq's form.
func Config(u *url.URL) (*pgxpool.Config, error) {
	query := url.Values{}
	for key, values := range u.Query() {
		key = strings.ToLower(strings.TrimSpace(key))
		value := values[len(values)-1]
		switch key {
		case "sslmode", "target_session_attrs", "pool_max_conns":
			value = strings.ToLower(strings.TrimSpace(value))
		case "connect_timeout": // whole seconds to libpq
			value = strings.TrimSuffix(strings.TrimSpace(value), "s")
		}
		query.Set(key, value)
	}
	tidy := *u
	tidy.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	if tidy.Path == "" {
		tidy.Path = "/" // or a URL with no host would be written without its slashes
	}
	config, err := pgxpool.ParseConfig(tidy.String())
	if err != nil {
		return nil, fmt.Errorf("%w PostgreSQL URL: %s", driver.ErrInvalid, reason(err))
	}
	return config, nil
}

// reason leaves out the URL, which pgx quotes with only some secrets masked.
func reason(err error) string {
	text := err.Error()
	if i := strings.LastIndex(text, "`: "); i >= 0 {
		return text[i+len("`: "):]
	}
	return text
}
