package mysqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/engine/sqlstore"
)

// semiSyncAge is how long a look at whether semi-synchronous replication is
// enabled is good for.
const semiSyncAge = time.Second

var errUnconfirmed = errors.New("no replica has confirmed the commit, although semi-synchronous replication is enabled; " +
	"bring the replica back, disable it on the server, or add replicas=0 to the URL to accept that a deposed primary can grant")

type semiSync struct {
	role string // the prefix of its variables, or empty if it is not enabled
	seen time.Time
}

// semiSyncRole returns "rpl_semi_sync_master" or "rpl_semi_sync_source" if commits
// have to be confirmed. Each SHOW has one row, which sql_select_limit cannot hide.
func (d *database) semiSyncRole(ctx context.Context, conn *sql.Conn) (string, error) {
	if d.alone {
		return "", nil
	}
	if known := d.semiSync.Load(); known != nil && time.Since(known.seen) < semiSyncAge {
		return known.role, nil
	}
	var name, value string
	seen := time.Now()
	if err := sqlstore.Query(ctx, conn, `SHOW GLOBAL VARIABLES WHERE Value = 'ON'
		AND Variable_name IN ('rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled')`, sqlstore.Into(&name, &value)); err != nil {
		return "", err
	}
	role := strings.TrimSuffix(name, "_enabled")
	d.semiSync.Store(&semiSync{role: role, seen: seen})
	return role, nil
}

// confirm runs a commit, and fails unless a replica has confirmed it where one has
// to. The server reports success all the same in two cases:
//
//   - It has waited too long, as a deposed one has. It then stops waiting, and
//     starts again only once a replica has all that it has committed.
//   - On MariaDB, KILL QUERY or max_statement_time has ended the wait. The session
//     has then written while no confirmation has come in.
func (d *database) confirm(ctx context.Context, conn *sql.Conn, commit func() error) error {
	role, err := d.semiSyncRole(ctx, conn)
	if err != nil {
		return err
	}
	if role == "" {
		return commit()
	}
	status := "SHOW GLOBAL STATUS LIKE '" + role
	progress := []string{status + "_get_ack'", "SHOW SESSION VARIABLES LIKE 'last_gtid'"}
	before, after := map[string]string{}, map[string]string{}
	if err := d.send(ctx, conn, progress, values(before)); err != nil {
		return err
	}
	if err := commit(); err != nil {
		return err
	}
	if err := d.send(ctx, conn, append(progress, status+"_clients'", status+"_status'"), values(after)); err != nil {
		return err
	}
	if !confirming(after) || after["last_gtid"] != before["last_gtid"] && after[master+"get_ack"] == before[master+"get_ack"] {
		d.semiSync.Store(nil) // it may just have been disabled
		return errUnconfirmed
	}
	return nil
}

var errReplicating = errors.New("the server takes writes but is replicating from another, so it is not chosen among the URL's hosts")

// refuseReplica finds a replica that lacks read_only, also while its primary is away.
func refuseReplica(ctx context.Context, conn *sql.Conn) error {
	switch follows, err := replicating(ctx, conn); {
	case number(err) == noPrivilege:
		return fmt.Errorf("%w: MySQL does not tell this user which of the URL's hosts is a replica; "+
			"GRANT REPLICATION CLIENT ON *.* to it, or name one host", driver.ErrRefused)
	case follows:
		return errReplicating
	default:
		return err
	}
}

// replicating reports whether the server applies another's writes. MariaDB tells
// any user, and MySQL one with the right REPLICATION CLIENT.
func replicating(ctx context.Context, conn *sql.Conn) (bool, error) {
	state := map[string]string{}
	if err := sqlstore.Query(ctx, conn, "SHOW GLOBAL STATUS LIKE 'Slaves_running'", values(state)); err != nil || len(state) > 0 {
		return cmp.Or(state["slaves_running"], "0") != "0", err
	}
	rows, err := conn.QueryContext(ctx, "SHOW REPLICA STATUS")
	if number(err) == syntaxError { // before 8.0.22
		rows, err = conn.QueryContext(ctx, "SHOW SLAVE STATUS")
	}
	if err != nil {
		return false, err
	}
	defer func() { _ = rows.Close() }()
	names, err := rows.Columns()
	running, columns := false, make([]any, len(names))
	var applies sql.NullString
	for i, name := range names {
		if columns[i] = new(sql.RawBytes); strings.HasSuffix(name, "_SQL_Running") {
			columns[i] = &applies
		}
	}
	for err == nil && !running && rows.Next() { // one for each source
		err = rows.Scan(columns...)
		running = applies.String == "Yes"
	}
	return running, cmp.Or(err, rows.Err())
}

const master = "rpl_semi_sync_master_"

func confirming(state map[string]string) bool {
	return state[master+"status"] == "ON" && state[master+"clients"] != "0"
}

var mariaDBWords = strings.NewReplacer("_source_", "_master_", "_replica_", "_slave_")

// values reads the result of SHOW, by lower-case names in MariaDB's words.
func values(into map[string]string) sqlstore.Each {
	return func(scan func(...any) error) error {
		var name, value string
		err := scan(&name, &value)
		into[mariaDBWords.Replace(strings.ToLower(name))] = value
		return err
	}
}

// replicationState returns the variables and counters that describe replication.
func (d *database) replicationState(ctx context.Context) (map[string]string, error) {
	state := map[string]string{}
	err := d.session(ctx, func(conn *sql.Conn) error {
		defer discard(conn)
		if follows, _ := replicating(ctx, conn); follows { // a user who is not told gets the other checks
			state["replicating"] = "ON"
		}
		return d.send(ctx, conn, []string{
			"SET SESSION sql_select_limit = 1000",
			`SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'rpl_semi_sync%' OR Variable_name = 'log_bin'`,
			"SHOW GLOBAL STATUS WHERE Variable_name LIKE 'rpl_semi_sync%' OR Variable_name = 'Slaves_connected'",
		}, values(state))
	})
	if _, counted := state["slaves_connected"]; err == nil && !counted && state["log_bin"] == "ON" {
		var replicas int
		count := func(func(...any) error) error { replicas++; return nil }
		if err = d.Query(ctx, "SHOW REPLICAS", count); number(err) == syntaxError { // before 8.0.22
			err = d.Query(ctx, "SHOW SLAVE HOSTS", count)
		}
		state["slaves_connected"] = strconv.Itoa(replicas)
	}
	return state, err
}

func (d *database) examineReplication(ctx context.Context) (f driver.Finding, err error) {
	state, err := d.replicationState(ctx)
	replicas, _ := strconv.Atoi(state["slaves_connected"])
	needed, _ := strconv.Atoi(cmp.Or(state[master+"wait_for_slave_count"], "1"))
	semiSync := state[master+"enabled"] == "ON"
	switch f.Detail = fmt.Sprintf("a commit waits for %d of %d replicas", needed, replicas); {
	case state["replicating"] == "ON":
		f.Detail = "the server is a replica of another: clients of the two do not exclude each other"
		f.Fix = "name the primary in the URL, and set read_only on its replicas"
	case d.galera.Load() && replicas == 0:
		f.Detail = "the nodes of a Galera cluster agree on each grant"
	case !semiSync && replicas == 0:
		f.Detail = "no replica is attached"
	case !semiSync:
		f.Detail = "replication is asynchronous: a failover" + sqlstore.Deposed
		f.Fix = "stop the old primary before each promotion, or enable semi-synchronous replication"
	case d.alone:
		f.Detail = "with replicas=0, locking goes on when no replica confirms: a failover then" + sqlstore.Deposed
		f.Fix = "take replicas=0 out of the URL"
	case !confirming(state):
		f.Detail = "no replica confirms commits, so no lock can be taken"
		f.Fix = "bring the replica back, or disable semi-synchronous replication"
	case replicas > needed:
		f.Detail += ": promoting one that has not confirmed it" + sqlstore.Deposed
		f.Fix = "wait for all the replicas that can be promoted, or stop the old primary and promote the one that has received most"
	}
	return f, err
}
