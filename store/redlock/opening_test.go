package redlock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
)

func TestFreshServersAreWaitedForOnlyIfAMajorityNeedsThem(t *testing.T) {
	t.Parallel()
	servers := redisserver.WithDefaults(redisserver.Redlock(t))
	for durable, node := range servers.Nodes {
		d, err := driver.Open(locktest.Context(t), servers.URL()+"?failover_grace=1h")
		locktest.Must(t, err)
		_, err = d.Enqueue(locktest.Context(t), newClaim(fmt.Sprint(durable)))
		opening, waits := d.(driver.GraceReporter).OpeningGrace(), durable < 2
		if (opening != nil) != waits || (err != nil) != waits || waits && !strings.Contains(err.Error(), "restart_grace=0") {
			t.Errorf("with %d durable servers the wait at Open is %v, and Enqueue = %v", durable, opening, err)
		}
		locktest.Must(t, d.Close())
		admin := redisserver.Client(t, node)
		locktest.Must(t, admin.ConfigSet(t.Context(), "appendfsync", "always").Err())
		locktest.Must(t, admin.ConfigSet(t.Context(), "appendonly", "yes").Err())
	}
}
