package address

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Params are an address's parameters, by the names that its [Syntax] knows.
type Params map[string]string

// A Syntax says which parameters a store takes. Names match in any letter case,
// and with - for _.
type Syntax struct {
	Known   []string
	Aliases map[string]string // other clients' names for known ones
	Ignored []string          // other clients' parameters that cannot matter to a lock

	LastWins   bool // a parameter may be repeated
	AllowEmpty bool // a value may be empty
	KeepOthers bool // an unknown parameter is kept, with its name in lower case
}

// applicationParams set up an application's own pool and migrations. Every store ignores them.
var applicationParams = []string{
	"max_connection_lifetime", "max_idle_connection_lifetime", "single_use_connections", // Prisma
	"checkout_timeout", "idle_timeout", "reaping_frequency", // Rails
	"conn_max_age", "conn_health_checks", // Django
	"pool_size",                                                              // Ecto
	"max_conns", "max_idle_conns", "max_conn_lifetime", "max_conn_idle_time", // Ory
	"x-migrations-table", "x-migrations-table-quoted", "x-multi-statement", "x-statement-timeout", "x-no-lock", // golang-migrate
}

var errQuery = errors.New("write parameters as ?name=value&name=value, with any of % ; & @ in a value percent-encoded, and # as %23")

// endsLogin finds the true hosts behind a password that has a ? and an = in it.
var endsLogin = regexp.MustCompile(`@.*[:/]`)

// ReadURL is Read for a URL, which must have no fragment.
func (s Syntax) ReadURL(u *url.URL) (Params, error) {
	if u.Fragment != "" {
		return nil, errQuery
	}
	return s.Read(u.RawQuery)
}

// Read returns the parameters of a query. Known ones lose the spaces around their
// values, unless they are passwords.
func (s Syntax) Read(query string) (Params, error) {
	params, afterPassword := Params{}, false
	for query != "" {
		// A name may be the rest of a password that has an & or a ? in it.
		secret := afterPassword || strings.Contains(query, "@")
		var pair string
		if pair, query, _ = strings.Cut(query, "&"); pair == "" {
			continue
		}
		key, value, err := readPair(pair)
		if err != nil {
			return nil, err
		}
		afterPassword = afterPassword || isPassword(key)
		name, known := s.resolve(key)
		switch ignored := slices.ContainsFunc(slices.Concat(s.Ignored, applicationParams), sameAs(key)); {
		case known && isPassword(name):
		case known && strings.Contains(value, "\x00"):
			return nil, fmt.Errorf("parameter %s has a NUL byte", name)
		case known:
			value = strings.TrimSpace(value)
		case ignored && strings.Contains(value, "="): // ?a=1?sslmode=require must not lose its TLS
			return nil, errQuery
		case ignored:
			continue
		case s.KeepOthers && !endsLogin.MatchString(pair):
			name = key
		default:
			return nil, s.Unknown(key, secret)
		}
		if _, seen := params[name]; seen && !s.LastWins {
			return nil, fmt.Errorf("parameter %s is given twice, and needs one value", name)
		}
		if value == "" && !s.AllowEmpty {
			return nil, fmt.Errorf("parameter %s needs one value", name)
		}
		params[name] = value
	}
	return params, nil
}

// swallowed finds a parameter that a wrong separator has left in another's value.
// An error would quote the password, and a request for TLS would go unheard.
var swallowed = regexp.MustCompile(`(?i)password\s*=|\?[\w-]*(ssl|tls)[\w-]*=`)

func readPair(pair string) (key, value string, err error) {
	_, afterSemicolon, _ := strings.Cut(pair, ";")
	key, value, _ = strings.Cut(pair, "=")
	if strings.Contains(key, "@") || strings.Contains(afterSemicolon, "=") {
		return "", "", errQuery
	}
	key, keyErr := url.QueryUnescape(key)
	value, valueErr := url.QueryUnescape(value)
	key = strings.ToLower(strings.TrimSpace(key))
	if keyErr != nil || valueErr != nil || !isPassword(key) && swallowed.MatchString(value) {
		return "", "", errQuery
	}
	return key, value, nil
}

func isPassword(name string) bool { return strings.Contains(name, "password") }

func fold(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }

func sameAs(key string) func(string) bool {
	return func(name string) bool { return fold(name) == fold(key) }
}

func (s Syntax) resolve(key string) (name string, known bool) {
	if i := slices.IndexFunc(s.Known, sameAs(key)); i >= 0 {
		return s.Known[i], true
	}
	for alias, name := range s.Aliases {
		if sameAs(key)(alias) {
			return name, true
		}
	}
	return "", false
}

// Unknown is the error for a parameter that the store does not take. It does not
// quote a name that may be secret.
func (s Syntax) Unknown(key string, secret bool) error {
	names := slices.Concat(s.Known, slices.Sorted(maps.Keys(s.Aliases)), s.Ignored)
	nearest := slices.MinFunc(names, func(a, b string) int { return distance(fold(a), fold(key)) - distance(fold(b), fold(key)) })
	if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(fold(name), fold(key)+"_") }); i >= 0 {
		nearest = names[i]
	}
	if secret {
		return fmt.Errorf("unknown parameter, not shown since it may be part of a password; the nearest known one is %s", nearest)
	}
	return fmt.Errorf("unknown parameter %q; the nearest known one is %s", key, nearest)
}

// distance counts the bytes to insert, delete or replace to make b of a.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// Has reports whether the parameter is given.
func (p Params) Has(name string) bool {
	_, ok := p[name]
	return ok
}

// Bool returns a parameter that is true or false, or else its default.
func (p Params) Bool(name string, byDefault bool) (bool, error) {
	if !p.Has(name) {
		return byDefault, nil
	}
	on, err := strconv.ParseBool(strings.ToLower(p[name]))
	if err != nil {
		return false, fmt.Errorf("parameter %s is %q, not true or false", name, p[name])
	}
	return on, nil
}

// Duration returns a parameter such as 1m30s, or else its default. A bare number
// counts seconds. Letter case and spaces do not matter.
func (p Params) Duration(name string, byDefault time.Duration) (time.Duration, error) {
	if !p.Has(name) {
		return byDefault, nil
	}
	text := strings.ToLower(strings.ReplaceAll(p[name], " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%s=%q is not a duration such as 30s or 50ms", name, p[name])
	}
	return d, nil
}

// Grace is Duration for a wait such as failover_grace, which is added to times.
func (p Params) Grace(name string, byDefault time.Duration) (time.Duration, error) {
	d, err := p.Duration(name, byDefault)
	switch {
	case err != nil, d > math.MaxInt64/2:
		return 0, fmt.Errorf("%s=%q is not a duration such as 30s", name, p[name])
	case d < 0:
		return 0, fmt.Errorf("%s=%q is not a duration such as 30s: it must not be negative", name, p[name])
	}
	return d, nil
}
