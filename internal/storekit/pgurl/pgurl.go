// Package pgurl reads PostgreSQL addresses: libpq's URLs and its keyword/value
// strings. pgx parses them; this package adds the parameters that pgx lacks.
package pgurl

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/internal/rawurl"
	"github.com/baton/baton/internal/storekit/address"
)

// A Target is what an address says.
type Target struct {
	Config *pgxpool.Config
	Params address.Params // those that pgx does not know, such as "schema" and "poll"

	passwordParam bool
}

// A source is a text for pgx.
type source struct {
	text string
	bare bool // keyword/value
}

// with adds parameters, which override those that the text has.
func (s source) with(params address.Params) source {
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if s.bare {
			s.text += " " + name + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(params[name]) + "'"
		} else {
			s.text += escape(name) + "=" + escape(params[name]) + "&"
		}
	}
	return s
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// Parse reads an address.
func Parse(text string) (*Target, error) {
	split := rawurl.Split(text)
	src, err := sourceOf(split)
	if err != nil {
		return nil, err
	}
	// pgx takes what it does not know for the server's settings, in either form
	// and in a service file. Some of those change how it must read the rest.
	first, err := pgconn.ParseConfig(src.text)
	if err != nil {
		return nil, reason(err, src)
	}
	others := url.Values{}
	for name, value := range first.RuntimeParams {
		others.Set(name, value)
	}
	t := &Target{passwordParam: strings.Contains(strings.ToLower(src.text), "password")}
	if t.Params, err = syntax.Read(others.Encode()); err != nil {
		return nil, err
	}
	native, err := translate(t.Params, first, src)
	if err != nil {
		return nil, err
	}
	if t.Config, err = pgxpool.ParseConfig(src.with(native).text); err != nil {
		return nil, reason(err, src)
	}
	config := &t.Config.ConnConfig.Config
	maps.DeleteFunc(config.RuntimeParams, func(name, _ string) bool { return !native.Has(name) })
	if err := checkNames(config); err != nil {
		return nil, err
	}
	return t, errors.Join(applyTLS(t.Params, config), applyHostAddr(t.Params, config))
}

// literalPlus finds the parameters of the login, in which a + is a plus, as it is to
// psql. In the others it stays the space that URL libraries mean by it.
var literalPlus = regexp.MustCompile(`(?i)(^|&)\s*(user|password|dbname|host|service|passfile|ssl(password|cert|key|rootcert))\s*=[^&]*`)

// sourceOf leaves a URL's hosts and database to pgx, and tidies the rest.
func sourceOf(split rawurl.Text) (source, error) {
	if split.Bare {
		return source{text: split.Rest, bare: true}, nil
	}
	user, rest, err := address.CutLogin(split)
	place, query, _ := strings.Cut(rest, "?")
	if err != nil || strings.Contains(place, "@") {
		return source{}, address.ErrUnreadable
	}
	if !split.JDBC {
		query = literalPlus.ReplaceAllStringFunc(query, func(pair string) string { return strings.ReplaceAll(pair, "+", "%2B") })
	}
	params, err := syntax.Read(query)
	if err == nil {
		err = tidy(params, split.JDBC)
	}
	if user != nil {
		place = user.String() + "@" + place
	}
	return source{text: "postgres://" + strings.ReplaceAll(place, " ", "%20") + "?"}.with(params), err
}

var strayPassword = regexp.MustCompile(`(?i)(password|pwd)\s*=`)

// checkNames refuses an address whose parts have the wrong separator, as in
// "Host=h;Password=p". The error of its connection would show the password.
func checkNames(config *pgconn.Config) error {
	names := []string{config.User, config.Database}
	for _, way := range ways(config) {
		names = append(names, way.Host)
	}
	if slices.ContainsFunc(names, strayPassword.MatchString) {
		return errKeywords
	}
	return nil
}

var errKeywords = errors.New("write it as a URL, or as host=H user=U password='P' dbname=D, with spaces between the parts")

// reason leaves out the address, which pgx quotes with only some secrets masked,
// the piece of it at which pgx's parser stopped, and the path of a key.
func reason(err error, src source) error {
	text := err.Error()
	if i := strings.LastIndex(text, "`: "); i >= 0 {
		text = text[i+len("`: "):]
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && strings.Contains(text, "unable to read sslkey") {
		return fmt.Errorf("sslkey cannot be read: %w", failed.Err)
	}
	switch unreadable := strings.HasPrefix(text, "failed to parse as") || strayPassword.MatchString(text); {
	case unreadable && src.bare:
		return errKeywords
	case unreadable:
		return address.ErrUnreadable
	case text == "invalid port": // most often a password that a slash has cut short
		return errors.New(text + "; " + rawurl.Advice)
	}
	return errors.New(text)
}

// Unknown returns the error for a parameter that went to the server as a setting,
// if err says that the server has no such setting. Otherwise it returns nil.
func (t *Target) Unknown(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == "42704" { // undefined_object
		for name := range t.Config.ConnConfig.RuntimeParams {
			if strings.Contains(e.Message, `parameter "`+name+`"`) {
				return syntax.Unknown(name, t.passwordParam)
			}
		}
	}
	return nil
}

// ways lists how pgx tries to connect. With sslmode=prefer, each host has two.
func ways(c *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

// EachHost returns settings for each of the hosts alone, so that one that hangs
// does not stand before the others.
func EachHost(config *pgxpool.Config) (hosts []*pgxpool.Config) {
	all := ways(&config.ConnConfig.Config)
	for i, way := range all {
		here := func(other *pgconn.FallbackConfig) bool { return other.Host == way.Host && other.Port == way.Port }
		if slices.IndexFunc(all, here) < i {
			continue
		}
		// pgx finds the files of sslcert by the address of the copy's own TLS settings.
		host := config.Copy()
		c := &host.ConnConfig.Config
		own := slices.DeleteFunc(ways(c), func(other *pgconn.FallbackConfig) bool { return !here(other) })
		c.Host, c.Port, c.TLSConfig, c.Fallbacks = way.Host, way.Port, own[0].TLSConfig, own[1:]
		hosts = append(hosts, host)
	}
	return hosts
}
