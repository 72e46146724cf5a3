package zkstore_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
)

func TestATTLThatTheServerShortens(t *testing.T) {
	t.Parallel()
	const given = 5 * time.Second
	server := testserver.ZooKeeperWith(t, "maxSessionTimeout=5000")
	link := testserver.NewLink(t, server)
	locker := open(t, link.URL(), baton.TTL(time.Hour))

	claim := driver.Claim{Name: "raw", ID: strings.Repeat("0", 32), TTL: time.Hour, Notify: func(driver.Notice) {}}
	began := time.Now() // the lease counts from here, and the session from when it has opened
	if st, err := locker.Driver().Enqueue(within(t), claim); err != nil || st.Lease > given+time.Since(began) || st.Lease < given*2/3 {
		t.Errorf("the lease is %v, %v; the server gave %v", st.Lease, err, given)
	}
	if _, err := locker.Lock(within(t), "margin", baton.Margin(given)); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("a margin as long as the session gave %v", err)
	}

	held := lock(t, locker, "job")
	time.Sleep(given + time.Second)
	must(t, held.Err())
	link.Drop()
	lock(t, open(t, server.URL()), "job")
	if cause := context.Cause(held.Context()); !errors.Is(cause, baton.ErrLost) {
		t.Errorf("when the next holder began, the first had been told %v", cause)
	}
}
