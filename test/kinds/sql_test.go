package kinds

import (
	"testing"

	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestSQLServersKeepDataAcrossAKill(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *testserver.Store{
		"SQLite":    sqliteserver.Start,
		"PgBouncer": func(t testing.TB) *testserver.Store { return pgserver.Bouncer(t, pgserver.Start(t)) },
		"MySQL":     mysqlserver.Start,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Database(t, start(t))
			for _, statement := range []string{"CREATE TABLE baton_claims (id text)", "INSERT INTO baton_claims VALUES ('a')"} {
				if _, err := testserver.DB(t, s).Exec(statement); err != nil {
					t.Fatal(err)
				}
			}
			for _, node := range s.Nodes {
				node.Restart(t)
			}
			if got := s.Size(t); got != 1 {
				t.Errorf("Size = %d, want 1", got)
			}
		})
	}
}
