package redisstore_test

import (
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

var layouts = []string{"", "&layout=plain", "&layout=timestamp", "&layout=redisson"}

// redissonRights are what docs/redis-recipes.md adds to leastRights.
const redissonRights = "~redisson_lock_token:* &redisson_lock__channel:* +hlen +hgetall +unsubscribe +spublish +ssubscribe +sunsubscribe"

// useEverything makes each kind of call on the store behind a URL.
func useEverything(t *testing.T, url, name string) {
	t.Helper()
	ctx := locktest.Context(t)
	d, err := driver.Open(ctx, url)
	locktest.Must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	held := locktest.Lock(t, locktest.Open(t, url), name)
	for _, query := range []driver.Query{{}, {Prefix: name[:1]}, {Prefix: name, Exact: true}} {
		if got, err := d.List(ctx, query); err != nil || len(got) != 1 || got[0].Name != name || got[0].Token != held.Token() {
			t.Errorf("%s: List(%+v) = %+v, %v", url, query, got, err)
		}
	}
	next := locktest.StartLock(t, newLocker(t, d), name)
	for _, f := range d.(driver.Examiner).Examine(ctx) {
		if f.Check != "persistence" && f.Verdict != driver.OK && !strings.Contains(f.Fix, "replica") {
			t.Errorf("%s: %+v", url, f)
		}
	}
	next.MustStillWait(t)
	locktest.Unlock(t, held)
	locktest.Unlock(t, next.Await(t))
	if responses, ok := d.(driver.Responses); ok {
		locktest.Must(t, responses.SaveResponse(ctx, "k", []byte("v"), long))
		if value, err := responses.LoadResponse(ctx, "k"); string(value) != "v" {
			t.Errorf("%s: LoadResponse = %q, %v", url, value, err)
		}
		locktest.Must(t, d.(driver.Forgetter).ForgetResponse(ctx, "k"))
	}
}

// nothingWasDenied also sees the refusals that baton works around.
func nothingWasDenied(t *testing.T, node *testserver.Process) {
	t.Helper()
	denied, err := redisserver.Client(t, node).ACLLog(locktest.Context(t), 100).Result()
	locktest.Must(t, err)
	for _, entry := range denied {
		if !slices.Contains([]string{"config|get", "config", "command"}, entry.Object) {
			t.Errorf("denied: %s %s", entry.Reason, entry.Object)
		}
	}
}

func TestAUserLimitedToAPrefixCanDoEverything(t *testing.T) {
	t.Parallel()
	rights := "~shop:* &shop:* " + leastRights[strings.Index(leastRights, "+"):]
	server := redisserver.Redlock(t)
	node := server.Nodes[0]
	for _, other := range server.Nodes[1:] {
		addUser(t, other, rights)
	}
	url := addUser(t, node, rights)
	for _, layout := range layouts[:3] { // Redisson has names of its own
		useEverything(t, url+"&prefix=shop:"+layout, "x")
	}
	useEverything(t, "redlock://app:secret-1@"+strings.Join(server.Addrs, ",")+"?prefix=shop:&"+redisserver.NoStartupWait, "x")

	// Nothing but a message can wake this waiter in time.
	held := locktest.Lock(t, openLocker(t, url+"&prefix=shop:"), "y")
	next := locktest.QueueUp(t, openLocker(t, url+"&prefix=shop:"), "y")
	locktest.Unlock(t, held)
	next.Await(t)
	nothingWasDenied(t, node)

	_, err := openLocker(t, url).Lock(locktest.Context(t), "x")
	if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "prefix=") {
		t.Errorf("Lock with no prefix = %v", err)
	}
}

func TestTheDocumentedRightsServeEveryLayout(t *testing.T) {
	t.Parallel()
	node := redisserver.Start(t).Nodes[0]
	if page, err := os.ReadFile("../../docs/redis-recipes.md"); !strings.Contains(string(page), redissonRights) {
		t.Errorf("docs/redis-recipes.md does not give the rule %q: %v", redissonRights, err)
	}
	url := addUser(t, node, leastRights)
	for _, layout := range layouts {
		if strings.Contains(layout, "redisson") {
			addUser(t, node, leastRights+" "+redissonRights)
		}
		useEverything(t, url+"&replicas=0"+layout, "lock:x")
	}
	nothingWasDenied(t, node)
}

func TestAPrefixIsLiteralAndKeepsStoresApartOnACluster(t *testing.T) {
	t.Parallel()
	server := redisserver.Cluster(t)
	for _, layout := range layouts {
		bystander := locktest.Lock(t, openLocker(t, server.URL()+"&prefix=shop:"+layout), "x")
		for _, prefix := range []string{"s*", `[s]h?p\:`, "{shop}:", "a}%s baton:{1}'"} {
			useEverything(t, server.URL()+"&prefix="+url.QueryEscape(prefix)+layout, "x")
		}
		locktest.Unlock(t, bystander)
	}
}

func TestAPrefixWithABrokenHashTagIsInvalid(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"shop{", "{}shop"} {
		mustNotOpen(t, "redis://"+testserver.Addr(t)+"?prefix="+url.QueryEscape(prefix), driver.ErrInvalid, "hash tag")
	}
}
