package zkstore_test

import (
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testserver"
	_ "github.com/baton/baton/store/zkstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testserver.ZooKeeper(t)
	drivertest.Run(t, func(t *testing.T) driver.Driver {
		d, err := driver.Open(t.Context(), server.URL())
		if err != nil {
			t.Fatal(err)
		}
		return d
	})
}
