package pgstore

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	notOff := func(setting string) bool { return setting != "off" }
	findings := sqlstore.Examine(ctx, s.shared, now, []sqlstore.Check{{
		Name: "fsync", Query: "SHOW fsync", Shows: "fsync", Safe: notOff,
		Risk: "a crash" + sqlstore.Undone, Fix: "set fsync = on",
	}, {
		Name: "durability", Query: "SHOW synchronous_commit", Shows: "synchronous_commit", Safe: notOff,
		Risk: "a crash can lose a stored response, and can give a second holder to a client that sets it itself",
		Fix:  "set synchronous_commit = on for baton's role, and leave it out of the URL",
	}, {
		Name: "vacuum", Query: "SHOW autovacuum", Shows: "autovacuum", Safe: notOff,
		Risk: "the tables grow with every lock", Fix: "set autovacuum = on",
	}, {
		Name: "old transactions", Shows: "the age in seconds of the oldest visible transaction",
		Query: `SELECT coalesce(max(date_part('epoch', now() - xact_start)), 0)::bigint::text
			FROM pg_stat_activity WHERE datname = current_database()`,
		Safe: func(age string) bool { n, _ := strconv.Atoi(age); return n < 600 },
		Risk: "dead rows cannot be removed until it ends, so locking slows down",
		Fix:  "end it, and set idle_in_transaction_session_timeout",
	}})
	d := sqlstore.Primary(s.shared).(*database)
	for _, check := range []struct {
		name string
		run  func(context.Context) (driver.Finding, error)
	}{
		{"replication", d.examineReplication}, {"schema", d.examineSchema}, {"index", d.examineIndex},
		{"tokens", d.examineTokens}, {"wake-ups", d.examineWaking},
	} {
		f, err := check.run(ctx)
		findings = append(findings, sqlstore.Judge(check.name, f, err))
	}
	return findings
}

// examineReplication counts a standby that is away by its slot.
func (d *database) examineReplication(ctx context.Context) (f driver.Finding, err error) {
	var standbys int64
	var names, commit string
	err = d.Query(ctx, `SELECT greatest((SELECT count(*) FROM pg_stat_replication), (SELECT count(*) FROM pg_replication_slots)),
		current_setting('synchronous_standby_names'), current_setting('synchronous_commit')`, sqlstore.Into(&standbys, &names, &commit))
	needed := confirmations(names)
	if d.ownDurability && (commit == "off" || commit == "local") {
		needed = 0
	}
	switch f.Detail = fmt.Sprintf("a commit waits for %d of %d standbys", needed, standbys); {
	case standbys == 0 && needed == 0:
		f.Detail = "no standby is attached"
	case needed == 0:
		f.Detail = "replication is asynchronous: a failover" + sqlstore.Deposed
		f.Fix = "stop the old primary before each promotion; or set synchronous_standby_names, and leave synchronous_commit out of the URL"
	case standbys > needed:
		f.Detail += ": promoting one that has not confirmed it" + sqlstore.Deposed
		f.Fix = "have synchronous_standby_names wait for all that can be promoted, or use a failover manager that knows which have confirmed"
	case standbys < needed:
		f.Detail += ", so no lock can be taken"
		f.Fix = "bring the standby back, or take it out of synchronous_standby_names"
	}
	return f, err
}

var standbyCount = regexp.MustCompile(`(?i)^\s*(?:(?:first|any)\s+)?(\d+)\s*\(`)

// confirmations returns how many standbys synchronous_standby_names asks for.
func confirmations(names string) int64 {
	if match := standbyCount.FindStringSubmatch(names); match != nil {
		n, _ := strconv.ParseInt(match[1], 10, 64)
		return n
	}
	return int64(min(1, len(strings.TrimSpace(names))))
}

func (d *database) examineSchema(ctx context.Context) (f driver.Finding, err error) {
	l, err := d.locate(ctx)
	if f.Detail = "the tables are in schema " + l.schema; l.others != "" {
		f.Detail += ", and another set is in " + l.others
		if !l.named {
			f.Detail += ": clients that find different sets do not exclude each other"
			f.Fix = "add schema= to every client's URL, and drop a set that nobody should use"
		}
	}
	return f, err
}

func (d *database) examineIndex(ctx context.Context) (f driver.Finding, err error) {
	l, err := d.locate(ctx)
	if f.Detail = "the index baton_claims_modes is in place"; l.exists && !l.indexed {
		f.Detail = "the index baton_claims_modes is missing: requests slow down as a queue grows"
		f.Fix = "as the tables' owner, run " + addIndex(l.schema)
	}
	return f, err
}

func (d *database) examineTokens(ctx context.Context) (f driver.Finding, err error) {
	f.Detail = "the token counter is raised to the clock after a failover or restore"
	l, err := d.locate(ctx)
	if err != nil || !l.exists {
		return f, err
	}
	var may bool
	var sequence, literal, role string
	err = d.Query(ctx, "SELECT has_sequence_privilege(counter, 'UPDATE'), counter, quote_literal(counter), quote_ident(current_user) FROM "+
		counter(l.schema+".baton_claims"), sqlstore.Into(&may, &sequence, &literal, &role))
	if !may {
		f.Detail = "this role may not raise the token counter, so tokens can repeat after a failover or restore, or be below another store's"
		f.Fix = fmt.Sprintf("as the tables' owner, run GRANT UPDATE ON SEQUENCE %s TO %s; "+
			"SELECT setval(%[3]s, greatest(nextval(%[3]s), (date_part('epoch', now()) * 1e6)::bigint))", sequence, role, literal)
	}
	return f, err
}

func (d *database) examineWaking(ctx context.Context) (f driver.Finding, err error) {
	f.Detail = "waiters are woken by NOTIFY"
	err = d.session(ctx, func(conn *pgx.Conn) error {
		s, err := sessionOf(ctx, conn)
		if err == nil && !s.direct {
			f.Detail = "a pooler is in between, so waiters are woken by polling"
		}
		return err
	})
	return f, err
}
