//go:build unix

package sqlguard_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// keeps has results that outlast a snapshot, and results that are removed during it.
var keeps = []time.Duration{time.Hour, time.Millisecond}

// underASnapshot opens one, as a dump does. deliver runs Once for n new keys, on the one
// connection of db.
func underASnapshot(t testing.TB, server *testserver.Store, keep time.Duration) (db *database, deliver func(n int)) {
	url := testserver.Database(t, server).URL()
	db, keys := connect(t, url), 0
	db.SetMaxOpenConns(1)
	deliver = func(n int) {
		for range n {
			keys++
			_, _, err := db.Keep(keep).Once(t.Context(), fmt.Sprint(keys), nil, nothing)
			must(t, err)
		}
	}
	deliver(1)
	dump, err := connect(t, url).BeginTx(context.Background(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	must(t, err)
	t.Cleanup(func() { _ = dump.Rollback() })
	must(t, dump.QueryRow("SELECT count(*) FROM baton_results").Scan(new(int)))
	return db, deliver
}

// PostgreSQL counts the dead entries that a scan passes. MySQL does not, so only the benchmark shows it.
func onceReadsNoMoreUnderAnOldSnapshot(t *testing.T, server *testserver.Store) {
	for _, keep := range keeps {
		db, deliver := underASnapshot(t, server, keep)
		var total, reads [4]int
		for i := range total {
			deliver(128)
			db.exec(t, "SELECT pg_stat_force_next_flush()")
			total[i] = db.number(t, "SELECT sum(idx_tup_read)::bigint FROM pg_stat_user_indexes")
			reads[i] = total[i] - total[max(i-1, 0)]
		}
		if reads[1] == 0 || reads[3] > reads[1]*3/2 {
			t.Errorf("Keep(%v): 128 calls read %d index entries at first, and %d later", keep, reads[1], reads[3])
		}
		if rows := db.number(t, "SELECT count(*) FROM baton_results"); keep == time.Millisecond && rows > 128 {
			t.Errorf("%d expired rows are left", rows)
		}
	}
}

func BenchmarkOnceUnderAnOldSnapshot(b *testing.B) {
	for name, start := range map[string]func(testing.TB) *testserver.Store{"Postgres": pgserver.Start, "MySQL": mysqlserver.Start} {
		b.Run(name, func(b *testing.B) {
			server := start(b)
			for _, keep := range keeps {
				for _, earlier := range []int{0, 14000} {
					b.Run(fmt.Sprintf("keep=%v/earlier=%d", keep, earlier), func(b *testing.B) {
						_, deliver := underASnapshot(b, server, keep)
						deliver(earlier)
						for b.Loop() {
							deliver(1)
						}
					})
				}
			}
		})
	}
}
