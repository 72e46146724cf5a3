package pgstore

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

// identifier returns a schema's name as the server stores it.
func identifier(name string) (string, error) {
	name = strings.TrimSpace(name)
	if len(name) > 1 && name[0] == '"' && name[len(name)-1] == '"' {
		name = name[1 : len(name)-1]
	} else {
		name = strings.Map(func(r rune) rune {
			if r < utf8.RuneSelf {
				return unicode.ToLower(r)
			}
			return r
		}, name)
	}
	if name == "" || len(name) > 63 || strings.HasPrefix(name, "pg_") || !plainName.MatchString(name) {
		return "", fmt.Errorf("%w schema %q: it takes 1 to 63 bytes of letters, digits, spaces and _ - $, and cannot begin with pg_",
			driver.ErrInvalid, name)
	}
	return name, nil
}

var plainName = regexp.MustCompile(`^[\pL\pN_$ -]+$`)

// quote leaves nothing in a name that could end a literal or look like one.
func quote(name string) string {
	if plainName.MatchString(name) {
		return `"` + name + `"`
	}
	var escaped strings.Builder
	for _, r := range name {
		fmt.Fprintf(&escaped, `\+%06X`, r)
	}
	return `U&"` + escaped.String() + `"`
}

// text is an expression for any string.
func text(s string) string {
	return "convert_from(decode('" + hex.EncodeToString([]byte(s)) + "', 'hex'), 'UTF8')"
}

// requested returns a setting that the pool asks for when it connects.
func requested(pool *pgxpool.Pool, name string) (value string, ok bool) {
	params := pool.Config().ConnConfig.RuntimeParams
	if value, ok = params[name]; ok {
		return value, true
	}
	all := regexp.MustCompile(`(?i)(?:-c\s*|--)`+name+`=((?:\\.|\S)*)`).FindAllStringSubmatch(params["options"], -1)
	if all == nil {
		return "", false
	}
	return strings.ReplaceAll(all[len(all)-1][1], `\`, ""), true
}

// A location says where the tables are, or would be made.
type location struct {
	schema  string // quoted; empty if the search path has none
	named   bool   // the user has chosen it
	others  string // the other schemas that have baton's tables
	present bool   // the schema
	exists  bool   // baton_claims
	indexed bool
	mayAdd  bool // an index
}

// otherSets lists the schemas with baton's tables, except for one.
func otherSets(except string) string {
	return `(SELECT coalesce(string_agg(quote_ident(nspname), ', ' ORDER BY nspname), '')
		FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
		WHERE relname = 'baton_claims' AND relpersistence <> 't' AND nspname <> ` + except + ")"
}

func (d *database) locate(ctx context.Context) (l location, err error) {
	choice := `coalesce((SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
		WHERE pg_class.oid = to_regclass('baton_claims')), current_schema(), '')`
	if d.schema != "" {
		name, err := identifier(d.schema)
		if err != nil {
			return l, err
		}
		choice = text(name)
	}
	var name []byte
	var applied string
	if err := d.Query(ctx, `SELECT convert_to(chosen, 'UTF8'), current_setting('search_path'), `+otherSets("chosen")+`,
			n.oid IS NOT NULL, t.oid IS NOT NULL, i.oid IS NOT NULL, pg_has_role(t.relowner, 'USAGE') AND NOT pg_is_in_recovery()
		FROM (SELECT CAST(`+choice+` AS name) AS chosen) AS choice
		LEFT JOIN pg_namespace n ON n.nspname = chosen
		LEFT JOIN pg_class t ON t.relnamespace = n.oid AND t.relname = 'baton_claims'
		LEFT JOIN pg_class i ON i.relnamespace = n.oid AND i.relname = 'baton_claims_modes'`,
		sqlstore.Into(&name, &applied, &l.others, &l.present, &l.exists, &l.indexed, &l.mayAdd)); err != nil {
		return l, err
	}
	path, asked := requested(d.pool, "search_path")
	plain := strings.NewReplacer(" ", "", `"`, "")
	switch {
	case asked && d.schema == "" && !strings.EqualFold(plain.Replace(path), plain.Replace(applied)):
		return l, fmt.Errorf("%w: search_path=%q was asked for, but the session has %q, as behind a pooler that ignores it; use schema= instead",
			driver.ErrRefused, path, applied)
	case len(name) == 0:
		return l, fmt.Errorf("%w: no schema in the search path %q exists; add schema=baton to the URL", driver.ErrRefused, applied)
	}
	l.schema, l.named = quote(string(name)), asked || d.schema != ""
	return l, nil
}

// The condition keeps the planner from using the index for any query but those
// that name a mode.
func addIndex(schema string) string {
	return "CREATE INDEX IF NOT EXISTS baton_claims_modes ON " + schema + ".baton_claims (mode, name, token) WHERE mode >= 0"
}

func (d *database) Inspect(ctx context.Context) (sqlstore.Dialect, error) {
	l, err := d.locate(ctx)
	if err != nil {
		return sqlstore.Dialect{}, err
	}
	if l.exists && !l.indexed && l.mayAdd {
		// Other clients queue behind it for the table. Locks work without it, and the next client tries again.
		_ = d.transact(ctx, []int{schemaBucket}, []string{"SET LOCAL lock_timeout = 250", addIndex(l.schema)}, nil)
	}
	d.found.Store(&l.schema)
	return dialect(l.schema), nil
}

// Create makes a second set of tables only where it is told to. The default search
// path begins with the role's own schema, so each role could get a set.
func (d *database) Create(ctx context.Context) error {
	l, err := d.locate(ctx)
	if err != nil {
		return err
	}
	var statements []string
	if !l.present {
		statements = append(statements, "CREATE SCHEMA IF NOT EXISTS "+l.schema)
	}
	statements = append(statements, "SET LOCAL search_path = "+l.schema)
	if !l.named && !l.exists { // under the bucket, since another role may be here too
		statements = append(statements, "SELECT CAST(nullif("+otherSets("coalesce(current_schema(), '')")+", '') || '.' AS boolean)")
	}
	err = d.transact(ctx, []int{schemaBucket}, append(statements, schema), nil)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == invalidText {
		now, _ := d.locate(ctx)
		others := cmp.Or(now.others, "another")
		return fmt.Errorf("%w: they are in schema %s already, and a second set in %s would not exclude its clients; "+
			"add schema= to the URL with that schema to share its locks, or with another to keep them apart", driver.ErrRefused, others, l.schema)
	}
	return err
}
