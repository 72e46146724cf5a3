// Package pgurl reads postgres:// URLs.
package pgurl

import (
	"errors"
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
		if key == "sslmode" || key == "target_session_attrs" {
			value = strings.ToLower(strings.TrimSpace(value))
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
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	text := err.Error()
	if i := strings.LastIndex(text, "`: "); i >= 0 {
		return text[i+len("`: "):]
	}
	return text
}
