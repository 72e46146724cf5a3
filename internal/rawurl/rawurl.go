// Package rawurl tells which store an address is for. Package driver imports it,
// so it imports nothing of baton's.
package rawurl

import (
	"net/url"
	"regexp"
	"strings"
)

// Advice is for an address that cannot be read. It quotes none of it, since no
// one can tell where its password is.
const Advice = "write it as scheme://user:password@host:port/path, with any of / ? # % @ in the password or the path percent-encoded"

// Unread is a prefix for the scheme given to driver.Register. driver.Open then
// passes the scheme's addresses unread, as the URL's Opaque. No scheme has a colon.
const Unread = "unread:"

// A Text is an address whose store is known.
type Text struct {
	Scheme string // baton's name for it; empty if the text is no address
	Rest   string // what follows the scheme's colon, or all of a Bare text
	Bare   bool   // libpq's "host=h user=u", or Go's MySQL "u:p@tcp(h)/db"
	JDBC   bool   // JDBC's drivers have other defaults for TLS
}

var (
	schemeForm = regexp.MustCompile(`(?is)^(jdbc:)?([a-z][a-z0-9+._-]*):([/?].*)?$`)
	libpqForm  = regexp.MustCompile(`(?is)^(\w+\s*=.*\s)?(host|hostaddr|port|dbname|user|service)\s*=`)
	mysqlForm  = regexp.MustCompile(`(?s)^(.*@)?(tcp|unix)\(.*\)/`)

	// SQLAlchemy names its driver after a plus. They are listed, because
	// another word there could ask for TLS.
	driverSuffix = regexp.MustCompile(`^(postgres|postgresql|mysql|mariadb)\+` +
		`(psycopg(2|2cffi|_async)?|asyncpg|pg8000|pymysql|mysqldb|mysqlconnector|mariadbconnector|aiomysql|asyncmy|cymysql)$`)
	aliases = map[string]string{
		"postgis": "postgres", "mysql2": "mysql", "valkey": "redis", "valkeys": "rediss", "unix": "redis+unix", "redis+socket": "redis+unix",
	}
)

var (
	// label is what stands before an address in an env file, or in a dashboard's command. A
	// variable is told from libpq's first keyword by its capitals, or by how it ends.
	label  = regexp.MustCompile(`^(psql\s+|(export\s+)?([A-Z][A-Z0-9_]*|(?i:[\w.]*(url|uri|dsn)))\s*=\s*)`)
	quoted = regexp.MustCompile(`(?s)^(?:"(.*?)"|'(.*?)');?(?:\s+#.*)?$`)
)

// unwrap returns an address without the white space, the label and the quotes around it.
func unwrap(text string) string {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	name := label.FindString(text)
	inner := strings.TrimSpace(quoted.ReplaceAllString(text[len(name):], "$1$2"))
	if inner == text || strings.Contains(name, "PASSW") || split(inner).Scheme == "" {
		return text
	}
	return inner
}

// Split finds the store that an address is for.
func Split(text string) Text { return split(unwrap(text)) }

func split(text string) Text {
	found := schemeForm.FindStringSubmatch(text)
	dsn := mysqlForm.MatchString(text)
	switch {
	case found != nil && (!dsn || strings.HasPrefix(found[3], "//")): // in a DSN, a password follows the colon
		scheme := driverSuffix.ReplaceAllString(strings.ToLower(found[2]), "$1")
		if alias, ok := aliases[scheme]; ok {
			scheme = alias
		}
		return Text{Scheme: scheme, Rest: found[3], JDBC: found[1] != ""}
	case libpqForm.MatchString(text):
		return Text{Scheme: "postgres", Rest: text, Bare: true}
	case dsn:
		return Text{Scheme: "mysql", Rest: text, Bare: true}
	}
	return Text{}
}

// Parse is url.Parse without its errors, which quote the password. It also
// refuses an @ after the host, which is a password that ended the host early.
func Parse(text string) (u *url.URL, ok bool) {
	u, err := url.Parse(unwrap(text))
	if err != nil {
		return nil, false
	}
	firstKey, _, _ := strings.Cut(u.RawQuery, "=")
	return u, u.Scheme == "sqlite" || u.Scheme == "" || !strings.Contains(u.EscapedPath()+firstKey+u.Fragment, "@")
}
