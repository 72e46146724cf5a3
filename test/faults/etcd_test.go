package faults_test

import (
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

func TestEtcdReleaseThatIsSentTwiceReportsNoLoss(t *testing.T) {
	t.Parallel()
	server := etcdserver.Start(t)
	network := link.New(t, server)
	held := locktest.Lock(t, locktest.Open(t, network.URL(), baton.TTL(20*time.Second)), "job")
	network.DropReplies()
	unlocked := make(chan error)
	go func() { unlocked <- held.Unlock(locktest.Context(t)) }()
	testserver.Eventually(t, "the first copy has removed the key", func() bool { return server.Size(t) == 0 })
	time.Sleep(1500 * time.Millisecond) // the store sends another after a second
	network.Heal()
	locktest.Must(t, <-unlocked)
}

func TestEtcdMinHoldEndsOnTimeAcrossARestartWhileItsClientLives(t *testing.T) {
	t.Parallel()
	const minHold = 8 * time.Second
	server := etcdserver.Start(t)
	locker := openLocker(t, server.URL())
	began := time.Now()
	locktest.Unlock(t, locktest.Lock(t, locker, "job", baton.MinHold(minHold)))
	time.Sleep(minHold / 2)
	restarted := time.Now()
	server.Nodes[0].Restart(t)
	locktest.Lock(t, openLocker(t, server.URL()), "job")
	if time.Since(began) < minHold || time.Since(restarted) >= minHold {
		t.Errorf("the name was free %v after the grant, and %v after the restart", time.Since(began), time.Since(restarted))
	}
}
