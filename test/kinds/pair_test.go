package kinds

import (
	"context"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestPairsKeepConfirmedWritesThroughFailovers(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Pair{
		"PostgreSQL": pgserver.Synchronous, "MariaDB": mysqlserver.SemiSynchronous,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t)
			if err := p.Execute("CREATE TABLE baton_claims (id text)"); err != nil {
				t.Fatal(err)
			}
			const insert = "INSERT INTO baton_claims VALUES ('a')"
			for i, harm := range []func(*testserver.Process){(*testserver.Process).Kill, (*testserver.Process).Pause, nil} {
				if err := p.At(p.Standby()).Execute(insert); err == nil {
					t.Fatal("the standby took a write")
				}
				if err := p.Execute(insert); err != nil {
					t.Fatal(err)
				}
				if harm != nil {
					harm(p.Primary())
				}
				p.Promote(t)
				if harm == nil {
					ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
					defer cancel()
					if _, err := testserver.DB(t, p.At(p.Standby())).ExecContext(ctx, insert); err == nil {
						t.Fatal("the old primary confirmed a write")
					}
				}
				p.Rejoin(t)
				for _, node := range p.Nodes {
					if got := p.At(node).Size(t); got != i+1 {
						t.Fatalf("%d rows after failover %d", got, i+1)
					}
				}
			}
		})
	}
}
