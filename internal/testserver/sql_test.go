package testserver

import "testing"

func TestSQLServersKeepDataAcrossAKill(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *Store{
		"SQLite":    SQLite,
		"PgBouncer": func(t testing.TB) *Store { return PgBouncer(t, Postgres(t)) },
		"MySQL":     MySQL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := Database(t, start(t))
			for _, statement := range []string{"CREATE TABLE baton_claims (n int)", "INSERT INTO baton_claims VALUES (1)"} {
				if _, err := DB(t, s).Exec(statement); err != nil {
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
