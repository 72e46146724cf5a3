package pgstore_test

import (
	"testing"

	"github.com/baton/baton/internal/sqlstore/sqltest"
	"github.com/baton/baton/internal/testserver"
	_ "github.com/baton/baton/store/pgstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	sqltest.Conformance(t, sqltest.ByURL(testserver.Postgres(t).URL()))
}
