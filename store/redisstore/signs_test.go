package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

// In these tests the sign of a loss is easy to miss.

func TestALossSeenAtTheReleaseStartsTheWaitForAll(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := redisserver.Start(t)
		url := server.URL() + query + endless
		d, c := openDriver(t, url), newClaim("x", long)
		enqueue(t, d, c, driver.Holding)
		command(t, server.Nodes[0], "flushall")
		if err := d.Release(locktest.Context(t), driver.Release{Name: c.Name, ID: c.ID, Strict: true}); !errors.Is(err, driver.ErrGone) {
			t.Fatalf("Release = %v", err)
		}
		withheld(t, openDriver(t, url), "y")
	})
}

func TestTheLongestGraceAmongTheClientsCounts(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	enqueue(t, openDriver(t, server.URL()+"&"+endless), newClaim("x", long), driver.Holding)
	hasty := openDriver(t, server.URL()+"&failover_grace=1ms")
	command(t, server.Nodes[0], "save")
	server.Nodes[0].Restart(t)
	time.Sleep(2 * time.Second) // the server tells its uptime in seconds
	withheld(t, hasty, "y")
}

func TestAClientWithAnOldSlotMapWaitsAfterAFailover(t *testing.T) {
	t.Parallel()
	server := redisserver.Cluster(t)
	names := onFirstPrimary(t, server, 2)
	d, kept := openDriver(t, defaultURL(server)+"&"+endless), newClaim(names[0], long)
	enqueue(t, d, kept, driver.Holding)
	command(t, server.Nodes[3], "cluster", "failover")
	awaitPromotion(t, server)
	testserver.Eventually(t, "the old primary follows", func() bool { return redisserver.HasReplicas(server.Nodes[3], 1) })
	withheld(t, d, names[1])
	if got := renewal(t, d, kept); got != driver.Holding {
		t.Errorf("the hold that the new primary has is %v", got)
	}
}

// A stall runs before the first script that goes with no look at the server.
type stall struct {
	meter
	script string
	during func()
}

func (s *stall) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() == "eval" {
			s.script = cmds[0].Args()[1].(string)
		}
		return next(ctx, cmds)
	}
}

func (s *stall) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if during := s.during; during != nil && cmd.Name() == "evalsha" {
			s.during = nil
			during()
		}
		return next(ctx, cmd)
	}
}

func TestARequestThatStallsThroughARestartIsNotGranted(t *testing.T) {
	t.Parallel()
	node, s := redisserver.Start(t).Nodes[0], new(stall)
	client := redisserver.Client(t, node)
	client.AddHook(s)
	d := redisstore.New(client, redisstore.FailoverGrace(time.Hour), redisstore.RestartGrace(0))
	t.Cleanup(func() { _ = d.Close() })
	c := newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	command(t, node, "save")
	stalled := make(chan struct{})
	s.during = func() {
		node.Restart(t)
		command(t, node, "script", "load", s.script)
		time.Sleep(100 * time.Millisecond)
		close(stalled)
	}
	for {
		st, err := d.Enqueue(locktest.Context(t), c)
		select {
		case <-stalled:
			if !strings.Contains(fmt.Sprint(st.Grace), "failover_grace") {
				t.Errorf("Enqueue = %+v, %v", st, err)
			}
			return
		default:
			locktest.Must(t, err)
		}
	}
}

func TestAUserWhoMayOnlyReadTheRecordWaitsToo(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	node := server.Nodes[0]
	enqueue(t, openDriver(t, server.URL()), newClaim("x", long), driver.Holding)
	command(t, node, "save")
	node.Restart(t)
	withheld(t, openDriver(t, addUser(t, node, "~* &* +@all -set")+"&"+endless), "y")
}

func TestOneOfThreeReplicasIsNotEnough(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	addReplica(t, server)
	addReplica(t, server)
	d, c := openDriver(t, server.URL()), newClaim("x", long)
	enqueue(t, d, c, driver.Holding)
	server.Nodes[1].Pause()
	enqueue(t, d, c, driver.Holding)
	server.Nodes[2].Pause()
	unconfirmed(t, driver.Driver.Renew, d, c)
}

func TestAReleaseHasItsAnswerBesideClaimsThatNoReplicaConfirms(t *testing.T) {
	inEachLayout(t, func(t *testing.T, query string) {
		server := withReplica(t)
		d := openDriver(t, server.URL()+query+"replicas=1")
		server.Nodes[1].Pause()
		var calls sync.WaitGroup
		for i := range 40 {
			c := newClaim(fmt.Sprint(i), long)
			calls.Go(func() { _, _ = d.Enqueue(locktest.Context(t), newClaim("other", long)) })
			calls.Go(func() {
				if err := d.Release(locktest.Context(t), driver.Release{Name: c.Name, ID: c.ID, Strict: true}); !errors.Is(err, driver.ErrGone) {
					t.Errorf("Release = %v", err)
				}
			})
		}
		calls.Wait()
	})
}

func TestExamineWarnsOfAPrimaryThatItsReplicasHaveLeft(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t, redisserver.Durable...)
	addReplica(t, server)
	enqueue(t, openDriver(t, server.URL()), newClaim("x", long), driver.Holding)
	command(t, server.Nodes[1], "replicaof", "no", "one")
	testserver.Eventually(t, "the replica has left", func() bool {
		return strings.Contains(command(t, server.Nodes[0], "info", "replication"), "connected_slaves:0")
	})
	expectVerdicts(t, server.URL(), verdicts{"replicas": driver.Risk})
}
