//go:build unix

package command_test

import (
	"testing"

	"github.com/baton/baton/internal/testing/pgserver"
)

func TestAMigrationThatResetsTheSchemaIsALossUnlessBatonHasItsOwn(t *testing.T) {
	t.Parallel()
	for query, code := range map[string]int{"": exitLost, "&schema=baton": 0} {
		t.Run(query, func(t *testing.T) {
			t.Parallel()
			server := pgserver.Start(t)
			migration := newHost(t, server.URL()+query).hold("--ttl", "PT1H", "migrate")
			if err := server.Execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public"); err != nil {
				t.Fatal(err)
			}
			migration.finish(code)
		})
	}
}
