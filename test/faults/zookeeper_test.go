package faults_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/zkserver"
	"github.com/baton/baton/test/link"
)

func TestATTLThatTheServerShortens(t *testing.T) {
	t.Parallel()
	const given = 5 * time.Second
	server := zkserver.StartWith(t, "maxSessionTimeout=5000")
	network := link.New(t, server)
	locker := locktest.Open(t, network.URL(), baton.TTL(time.Hour))

	claim := driver.Claim{Name: "raw", ID: strings.Repeat("0", 32), TTL: time.Hour, Notify: func(driver.Notice) {}}
	began := time.Now() // the lease counts from here, and the session from when it has opened
	if st, err := locker.Driver().Enqueue(locktest.Context(t), claim); err != nil || st.Lease > given+time.Since(began) || st.Lease < given*2/3 {
		t.Errorf("the lease is %v, %v; the server gave %v", st.Lease, err, given)
	}
	if _, err := locker.Lock(locktest.Context(t), "margin", baton.Margin(given)); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("a margin as long as the session gave %v", err)
	}

	held := locktest.Lock(t, locker, "job")
	time.Sleep(given + time.Second)
	locktest.Must(t, held.Err())
	network.Drop()
	locktest.Lock(t, locktest.Open(t, server.URL()), "job")
	if cause := context.Cause(held.Context()); !errors.Is(cause, baton.ErrLost) {
		t.Errorf("when the next holder began, the first had been told %v", cause)
	}
}

func TestLoginIsRepeatedAfterAReconnect(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	network := link.New(t, server)
	locker := locktest.Open(t, "zookeeper://app:s3cret@"+network.Addr(server.Addrs[0])+"/reconnect", baton.TTL(time.Minute))
	held := locktest.Lock(t, locker, "job")
	network.Reset()
	network.Heal()
	locktest.Lock(t, locker, "other")
	locktest.Must(t, held.Unlock(locktest.Context(t)))
}
