package redisstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/store/redisstore"
)

const valuePrefix = "baton:response:1:"

func carrying(key string) driver.Claim {
	c := newClaim(key, long)
	c.Try, c.Cargo = true, &driver.Cargo{ResultKey: key, MarkKey: key + ":started", Mark: []byte(c.ID), Keep: long}
	return c
}

// unload releases a claim with its key as the result.
func unload(ctx context.Context, d driver.Driver, c driver.Claim) error {
	cargo := *c.Cargo
	cargo.Result = []byte(c.Name)
	return d.Release(ctx, driver.Release{Name: c.Name, ID: c.ID, Cargo: &cargo})
}

func replay(ctx context.Context, d driver.Driver, key string) error {
	if st, err := d.Enqueue(ctx, carrying(key)); err != nil || st.Found == nil || string(st.Found.Result) != key {
		return errors.Join(fmt.Errorf("the replay of %s gave %+v", key, st), err)
	}
	return nil
}

func complete(t *testing.T, d driver.Driver, key string) {
	t.Helper()
	c := carrying(key)
	enqueue(t, d, c, driver.Holding)
	locktest.Must(t, unload(locktest.Context(t), d, c))
}

func TestMarksAndResultsExpireAndNeedNoMoreRights(t *testing.T) {
	t.Parallel()
	node := redisserver.Start(t).Nodes[0]
	rights, _, _ := strings.Cut(leastRights, " +type")
	d, client := openDriver(t, addUser(t, node, rights)), redisserver.Client(t, node)
	inParallel(t, 600, func(ctx context.Context, i int) error {
		c, expires := carrying(fmt.Sprint(i)), func(key string) bool { return client.PTTL(ctx, valuePrefix+key).Val() > long-hang }
		_, err := d.Enqueue(ctx, c)
		marked := expires(c.Cargo.MarkKey)
		err = errors.Join(err, unload(ctx, d, c), unload(ctx, d, c), replay(ctx, d, c.Name))
		if !marked || !expires(c.Name) || expires(c.Cargo.MarkKey) {
			return errors.Join(fmt.Errorf("key %d has the wrong values or TTLs", i), err)
		}
		return err
	})
	if denied := command(t, node, "acl", "log"); denied != "[]" {
		t.Errorf("the server denied %s", denied)
	}
}

func TestAFullServerFinishesAndReplaysWorkAndBeginsNone(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	running := fill(t, d, 500, func(i int) driver.Claim { return carrying(fmt.Sprint(i)) })
	command(t, server.Nodes[0], "config", "set", "maxmemory", "1")
	check := func(ctx context.Context, i int) error {
		c := running[i]
		_, carried := d.Enqueue(ctx, carrying("new"+c.Name))
		_, swapped := d.SwapResponse(ctx, "new"+c.Name, nil, c.Cargo.Mark, long)
		if refusals := fmt.Sprint(carried, swapped); strings.Count(refusals, "OOM") != 2 {
			return fmt.Errorf("new work on a full server gave %s", refusals)
		}
		_, renewed := d.SwapResponse(ctx, c.Cargo.MarkKey, c.Cargo.Mark, c.Cargo.Mark, long)
		return errors.Join(renewed, unload(ctx, d, c), replay(ctx, d, c.Name))
	}
	locktest.Must(t, check(locktest.Context(t), len(running)-1)) // alone, and then in batches
	inParallel(t, len(running)-1, check)
	if size := server.Size(t); size != len(running) {
		t.Errorf("%d keys and fields are left of %d results", size, len(running))
	}
}

func TestAValueOfTheWrongTypeFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d := openDriver(t, server.URL())
	command(t, server.Nodes[0], "lpush", valuePrefix+"a", "x")
	command(t, server.Nodes[0], "lpush", valuePrefix+"b:started", "x")
	inParallel(t, 600, func(ctx context.Context, i int) error {
		c := carrying([]string{"a", "b", fmt.Sprint(i)}[i%3])
		_, err := d.Enqueue(ctx, c)
		if i%3 == 2 {
			return errors.Join(err, unload(ctx, d, c))
		} else if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "wrong type") {
			return errors.Join(fmt.Errorf("key %s was not refused for its type", c.Name), err)
		}
		return nil
	})
	if left := append(list(t, d, "a"), list(t, d, "b")...); len(left) > 0 {
		t.Errorf("refused calls left %+v", left)
	}
}

func TestAResultNeedsTheReplicasAndAReplayDoesNot(t *testing.T) {
	t.Parallel()
	server := withReplica(t)
	d, c, ctx := openDriver(t, server.URL()), carrying("running"), locktest.Context(t)
	complete(t, d, "done")
	enqueue(t, d, c, driver.Holding)
	server.Nodes[1].Pause()
	for _, d := range []driver.Driver{d, openDriver(t, server.URL()+"&replicas=1")} { // the second is a repeat
		if err := unload(ctx, d, c); err == nil || !strings.Contains(err.Error(), "replicas confirmed") {
			t.Errorf("got %v, want an unknown outcome for lack of replicas", err)
		}
	}
	unconfirmed(t, driver.Driver.Enqueue, d, carrying("new"))
	locktest.Must(t, replay(ctx, d, "done"))
}

func TestAReplayNeitherMakesABucketNorStartsAWait(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	d, ctx := openDriver(t, server.URL()), locktest.Context(t)
	enqueue(t, d, newClaim("held", long), driver.Holding)
	before := calls(t, server.Nodes[0], "hset|publish")
	for i := range 20 {
		key := fmt.Sprint(i)
		locktest.Must(t, d.SaveResponse(ctx, key, []byte(key), long))
		locktest.Must(t, replay(ctx, d, key))
	}
	if n := calls(t, server.Nodes[0], "hset|publish") - before; n != 0 {
		t.Errorf("the replays made %d writes and roll calls", n)
	}
	complete(t, d, "new")
}

// A script reads only so many bytes of results, and has the other calls sent again.
func TestACrowdOfLargeReplaysIsAnswered(t *testing.T) {
	t.Parallel()
	d, sizes := openDriver(t, redisserver.Start(t).URL()), []int{driver.MaxCargo, 8 * driver.MaxCargo}
	for _, size := range sizes {
		locktest.Must(t, d.SaveResponse(locktest.Context(t), fmt.Sprint(size), make([]byte, size), long))
	}
	inParallel(t, 500, func(ctx context.Context, i int) error {
		size := sizes[i%2]
		st, err := d.Enqueue(ctx, carrying(fmt.Sprint(size)))
		if err == nil && (st.Found == nil || st.Found.Size != size || len(st.Found.Result) != size%sizes[1]) {
			return fmt.Errorf("the result of %d bytes gave %v, or another size", size, st.State)
		}
		return err
	})
}

func TestCargoStaysBehindWhereKeysLieApart(t *testing.T) {
	t.Parallel()
	url, ctx := redisserver.OneNodeCluster(t).URL()+"&replicas=0", locktest.Context(t)
	if openDriver(t, url+"&layout=plain").Carries() {
		t.Error("the plain layout carries")
	}
	d, c := openDriver(t, url), carrying("x")
	if _, err := d.Enqueue(ctx, c); !errors.Is(err, errors.ErrUnsupported) || d.Carries() {
		t.Errorf("Enqueue = %v, and Carries = %v", err, d.Carries())
	}
	bare := c
	bare.Cargo = nil
	enqueue(t, d, bare, driver.Holding)
	locktest.Must(t, unload(ctx, d, c))
	if value, err := d.LoadResponse(ctx, "x"); string(value) != "x" || len(list(t, d, "x")) > 0 {
		t.Errorf("the release left the result %q and the claims %v: %v", value, list(t, d, "x"), err)
	}
}

// A slowLink holds up each large write, and the first read after slow is set.
type slowLink struct {
	net.Conn
	delay time.Duration
	slow  *atomic.Bool
}

func (l slowLink) Write(b []byte) (int, error) {
	if len(b) > driver.MaxCargo {
		time.Sleep(l.delay)
	}
	return l.Conn.Write(b)
}

func (l slowLink) Read(b []byte) (int, error) {
	if len(b) > 1<<19 && l.slow.Swap(false) {
		time.Sleep(l.delay)
	}
	return l.Conn.Read(b)
}

func TestALargeValueOutlastsTheClientsTimeouts(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	server, slow := redisserver.Start(t), new(atomic.Bool)
	client := redis.NewClient(&redis.Options{
		Addr: server.Addrs[0], ReadTimeout: timeout, WriteTimeout: timeout, MaxRetries: -1,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return slowLink{conn, timeout * 5 / 4, slow}, err
		},
	})
	defer func() { _ = client.Close() }()
	d, value := redisstore.New(client, redisstore.RestartGrace(0)), bytes.Repeat([]byte("x"), 1<<20)
	defer func() { _ = d.Close() }()
	locktest.Must(t, d.SaveResponse(locktest.Context(t), "large", value, long))
	slow.Store(true)
	if got, err := d.LoadResponse(locktest.Context(t), "large"); !bytes.Equal(got, value) || slow.Load() {
		t.Errorf("loaded %d bytes, and the delay is unused: %v; %v", len(got), slow.Load(), err)
	}
}
