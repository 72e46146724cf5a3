package zkstore_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
	"github.com/baton/baton/store/zkstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	drivertest.Run(t, func(t *testing.T) driver.Driver {
		d, err := driver.Open(t.Context(), server.URL())
		locktest.Must(t, err)
		return d
	})
}

func TestOnOneServer(t *testing.T) {
	t.Parallel()
	server := zkserver.Start(t)
	for name, run := range map[string]func(*testing.T, *testserver.Store){
		"StoredLayout":                    storedLayout,
		"AnotherFormatIsRefused":          anotherFormatIsRefused,
		"SequenceRestartsBeforeOverflow":  sequenceRestarts,
		"DigestKeepsOthersOut":            digestKeepsOthersOut,
		"WrongPasswordOnAnUnusedRoot":     wrongPasswordOnAnUnusedRoot,
		"ACLLetsOthersListButNotLock":     aclLetsOthersList,
		"MinHoldIsUnsupported":            minHoldIsUnsupported,
		"RefusedClaimsHoldUpNoRemoval":    refusedClaimsHoldUpNoRemoval,
		"NamesGoAsFastAsTheyCome":         namesGoAsFastAsTheyCome,
		"OthersAreSeenUnderBatonsNode":    othersAreSeenUnderANodeThatBatonMade,
		"ANamesNodeMayBeReplaced":         aNamesNodeMayBeReplaced,
		"ChangedDataIsNoRelease":          changedDataIsNoRelease,
		"RevocationIsAMarkInTheNode":      revocationIsAMarkInTheNode,
		"RevokedNodeIsRemovedByItsClient": aRevokedNodeIsRemovedByItsOwnClient,
		"ForeignClaimIsBrokenAtOnce":      aForeignClaimGoesAtOnceAndItsSuccessorStays,
		"NoRightAboveTheRootIsNeeded":     noRightAboveTheRootIsNeeded,
	} {
		t.Run(name, func(t *testing.T) { run(t, server) })
	}
}

func urlOf(server *testserver.Store, login, root string) string {
	return "zookeeper://" + login + server.Addrs[0] + root
}

func newLocker(t *testing.T, server *testserver.Store, opts ...zkstore.Option) *baton.Locker {
	t.Helper()
	store, err := zkstore.New(server.Addrs, opts...)
	locktest.Must(t, err)
	locker, err := baton.New(store)
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func storedLayout(t *testing.T, server *testserver.Store) {
	client := plainClient(t, server)
	held := locktest.Lock(t, newLocker(t, server, zkstore.Root("/deep/layout")), "a/b 100%", baton.Limit(3), baton.Owner("web-1"))
	const dir = "/deep/layout/a%2Fb 100%25"
	children, _, err := client.Children(dir)
	if err != nil || len(children) != 1 || !regexp.MustCompile(`^baton1-[0-9a-f]{32}-c3-lock-0{10}$`).MatchString(children[0]) {
		t.Fatalf("the queue is %q, %v", children, err)
	}
	owner, stat, err := client.Get(dir + "/" + children[0])
	locktest.Must(t, err)
	if string(owner) != "web-1" || stat.Czxid != held.Token() || stat.EphemeralOwner == 0 {
		t.Errorf("the node of token %d is %q, %+v", held.Token(), owner, stat)
	}
	if mark, _, err := client.Get("/deep/layout/%baton"); string(mark) != "format 1" {
		t.Errorf("the marker is %q, %v", mark, err)
	}
}

func anotherFormatIsRefused(t *testing.T, server *testserver.Store) {
	client := plainClient(t, server)
	create(t, client, "/newer", "")
	create(t, client, "/newer/job", "")
	create(t, client, "/newer/job/baton2-0000000000", "")
	if _, err := locktest.Open(t, urlOf(server, "", "/newer")).Lock(locktest.Context(t), "job"); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("behind a claim in another format, Lock gave %v", err)
	}
	testserver.Eventually(t, "the refused claim is removed", func() bool {
		children, _, _ := client.Children("/newer/job")
		return len(children) == 1
	})
	_, err := client.Set("/newer/%baton", []byte("format 2"), -1)
	locktest.Must(t, err)
	if _, err := baton.Open(t.Context(), urlOf(server, "", "/newer")); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("with a marker of another format, Open gave %v", err)
	}
}

func sequenceRestarts(t *testing.T, server *testserver.Store) {
	client := plainClient(t, server)
	create(t, client, "/sequence", "")
	create(t, client, "/sequence/job", "") // lasting, so that the server does not restart it
	locker := newLocker(t, server, zkstore.Root("/sequence"), zkstore.LastSeq(2))
	var last int64
	for range 10 {
		held := locktest.Lock(t, locker, "job")
		children, _, err := client.Children("/sequence/job")
		if err != nil || len(children) != 1 || children[0][len(children[0])-10:] > "0000000002" || held.Token() <= last {
			t.Fatalf("token %d came after %d, with the queue %q, %v", held.Token(), last, children, err)
		}
		last = held.Token()
		locktest.Must(t, held.Unlock(t.Context()))
	}
}

func wantRefusal(t *testing.T, url string) {
	t.Helper()
	_, err := baton.Open(t.Context(), url)
	if !errors.Is(err, driver.ErrRefused) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("opening %s gave %v", url, err)
	}
}

func digestKeepsOthersOut(t *testing.T, server *testserver.Store) {
	locktest.Lock(t, locktest.Open(t, urlOf(server, "app:s3cret%2F@", "/private")), "job")
	same := newLocker(t, server, zkstore.Root("/private"), zkstore.Digest("app", "s3cret/"))
	if _, err := same.TryLock(t.Context(), "job"); !errors.Is(err, baton.ErrBusy) {
		t.Errorf("the same user got %v", err)
	}
	wantRefusal(t, urlOf(server, "app:s3cret-not@", "/private"))
	wantRefusal(t, urlOf(server, "", "/private"))
	wrong := newLocker(t, server, zkstore.Root("/private"), zkstore.Digest("app", "s3cret-not"))
	if _, err := wrong.Lock(locktest.Context(t), "job"); !errors.Is(err, driver.ErrRefused) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("with a wrong password, Lock gave %v", err)
	}
}

func wrongPasswordOnAnUnusedRoot(t *testing.T, server *testserver.Store) {
	_, err := plainClient(t, server).Create("/prepared", nil, 0, zk.DigestACL(zk.PermAll, "app", "s3cret"))
	locktest.Must(t, err)
	wantRefusal(t, urlOf(server, "app:s3cret-not@", "/prepared"))
	locktest.Lock(t, locktest.Open(t, urlOf(server, "app:s3cret@", "/prepared")), "job")
}

func aclLetsOthersList(t *testing.T, server *testserver.Store) {
	acl := append(zk.AuthACL(zk.PermAll), zk.WorldACL(zk.PermRead)...)
	locktest.Lock(t, newLocker(t, server, zkstore.Root("/readable"), zkstore.Digest("app", "s3cret"), zkstore.ACL(acl...)), "job")
	reader := locktest.Open(t, urlOf(server, "", "/readable"))
	if claims, err := reader.List(t.Context(), ""); len(claims) != 1 {
		t.Errorf("List gave %v, %v", claims, err)
	}
	if _, err := reader.Lock(locktest.Context(t), "other"); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("Lock gave %v", err)
	}
}

func minHoldIsUnsupported(t *testing.T, server *testserver.Store) {
	if _, err := locktest.Open(t, server.URL()).Lock(locktest.Context(t), "job", baton.MinHold(time.Second)); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Lock gave %v", err)
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	if _, err := zkstore.New(nil); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("no servers gave %v", err)
	}
	for _, root := range []string{"", "/", "baton", "/a//b", "/a/../b", "/a\x00", "/🔒"} {
		if _, err := zkstore.New([]string{testserver.Addr(t)}, zkstore.Root(root)); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("the root %q gave %v", root, err)
		}
	}
}
