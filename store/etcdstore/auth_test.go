package etcdstore_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// startWithUsers starts a server on which "app" may write under /baton/ and
// "reader" may read there. Every password is s3cret.
func startWithUsers(t *testing.T) *testserver.Store {
	t.Helper()
	server := etcdserver.Start(t)
	admin, ctx := plainClient(t, server), within(t)
	for user, right := range map[string]authpb.Permission_Type{
		"root": clientv3.PermReadWrite, "app": clientv3.PermReadWrite, "reader": clientv3.PermRead,
	} {
		_, userErr := admin.UserAdd(ctx, user, "s3cret")
		_, roleErr := admin.RoleAdd(ctx, user)
		_, rightErr := admin.RoleGrantPermission(ctx, user, "/baton/", clientv3.GetPrefixRangeEnd("/baton/"), clientv3.PermissionType(right))
		_, grantErr := admin.UserGrantRole(ctx, user, user)
		must(t, errors.Join(userErr, roleErr, rightErr, grantErr))
	}
	_, err := admin.AuthEnable(ctx)
	must(t, err)
	server.Nodes[0].Ready = func() error { // the usual check has no password
		if _, err := admin.Get(within(t), "/"); !errors.Is(err, rpctypes.ErrUserEmpty) {
			return fmt.Errorf("a read without a user gave %w", err)
		}
		return nil
	}
	return server
}

func urlOf(server *testserver.Store, login, prefix string) string {
	return "etcd://" + login + server.Addrs[0] + prefix
}

func TestWrongPasswordOrRightsAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	server := startWithUsers(t)
	for _, url := range []string{
		urlOf(server, "app:s3cret-not@", "/baton"), urlOf(server, "nobody:s3cret@", "/baton"),
		urlOf(server, "", "/baton"), urlOf(server, "app:s3cret@", "/elsewhere"),
	} {
		if _, err := baton.Open(t.Context(), url); !errors.Is(err, driver.ErrRefused) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("opening %s gave %v", url, err)
		}
	}
	if _, err := open(t, urlOf(server, "reader:s3cret@", "/baton")).Lock(within(t), "job"); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("without the right to write, Lock gave %v", err)
	}
}

func TestARefusedNameFailsNoOtherThatIsSentWithIt(t *testing.T) {
	t.Parallel()
	server := startWithUsers(t)
	_, err := clientAs(t, server, "root", "s3cret").RoleGrantPermission(within(t), "reader", "/baton/open", "/baton/opeo", clientv3.PermissionType(clientv3.PermReadWrite))
	must(t, err)
	locker := open(t, urlOf(server, "reader:s3cret@", "/baton"), baton.TTL(time.Minute))
	var calls sync.WaitGroup
	for i := range 100 {
		calls.Go(func() {
			name, want := fmt.Sprint("open ", i), error(nil)
			if i%5 == 0 {
				name, want = "closed", driver.ErrRefused
			}
			held, err := locker.Lock(within(t), name)
			if err == nil {
				err = held.Unlock(within(t))
			}
			if !errors.Is(err, want) {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	calls.Wait()
}

func TestARightThatIsTakenAwayFailsNoOtherNamesRenewal(t *testing.T) {
	t.Parallel()
	server := startWithUsers(t)
	root := clientAs(t, server, "root", "s3cret")
	for from, to := range map[string]string{"/baton/kept": "/baton/kepu", "/baton/lost": "/baton/losu"} {
		_, err := root.RoleGrantPermission(within(t), "reader", from, to, clientv3.PermissionType(clientv3.PermReadWrite))
		must(t, err)
	}
	d := open(t, urlOf(server, "reader:s3cret@", "/baton")).Driver()
	claims := make([]driver.Claim, 100)
	for i := range claims {
		claims[i] = newClaim(fmt.Sprint([]string{"kept", "lost"}[i%2], i), "0", time.Hour)
		claims[i].ID = fmt.Sprintf("%032x", i)
		ask(t, d.Enqueue, claims[i], driver.Holding)
	}
	_, err := root.RoleRevokePermission(within(t), "reader", "/baton/lost", "/baton/losu")
	must(t, err)
	_, err = root.RoleRevokePermission(within(t), "reader", "/baton/", "/baton0")
	must(t, err)
	var calls sync.WaitGroup
	for i, c := range claims {
		calls.Go(func() {
			if _, err := d.Renew(within(t), c); !errors.Is(err, []error{nil, driver.ErrRefused}[i%2]) {
				t.Errorf("%s: %v", c.Name, err)
			}
		})
	}
	calls.Wait()
}

// Setting a password ends the user's logins, as five idle minutes do.
func TestAUserLogsInAgainWhenTheServerForgetsTheLogin(t *testing.T) {
	t.Parallel()
	server := startWithUsers(t)
	d := open(t, urlOf(server, "app:s3cret@", "/baton")).Driver()
	root := clientAs(t, server, "root", "s3cret")

	for _, name := range []string{"1", "2"} { // without a lease, and with one
		_, err := root.UserChangePassword(within(t), "app", "s3cret")
		must(t, err)
		ask(t, d.Enqueue, newClaim(name, name, 40*time.Second), driver.Holding)
	}
}

func TestAUserLocksWaitsAndRenewsAcrossARestart(t *testing.T) {
	t.Parallel()
	server := startWithUsers(t)
	d := open(t, urlOf(server, "app:s3cret@", "/baton")).Driver()
	var notices atomic.Int64
	holder, waiter := newClaim("job", "1", 40*time.Second), newClaim("job", "2", 40*time.Second)
	waiter.Notify = func(driver.Notice) { notices.Add(1) }
	ask(t, d.Enqueue, holder, driver.Holding)
	ask(t, d.Enqueue, waiter, driver.Waiting)

	server.Nodes[0].Restart(t)
	time.Sleep(holder.TTL / 8) // too long for the last renewal to be shared
	ask(t, d.Renew, holder, driver.Holding)
	ask(t, d.Renew, waiter, driver.Waiting)
	must(t, d.Release(within(t), driver.Release{Name: holder.Name, ID: holder.ID, After: time.Second}))
	testserver.Eventually(t, "the waiter is woken and holds", func() bool {
		if notices.Swap(0) == 0 {
			return false
		}
		st, err := d.Renew(within(t), waiter)
		must(t, err)
		return st.State == driver.Holding
	})
}
