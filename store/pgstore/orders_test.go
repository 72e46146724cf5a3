package pgstore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/sqltest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/pgstore"
)

type watchedConn struct {
	net.Conn
	beforeWrite func()
}

func (c watchedConn) Write(message []byte) (int, error) {
	c.beforeWrite()
	return c.Conn.Write(message)
}

// watchedStore calls a function before each message to the server.
func watchedStore(t *testing.T, s *testserver.Store, beforeWrite func()) driver.Driver {
	config, err := pgxpool.ParseConfig(s.URL())
	locktest.Must(t, err)
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return watchedConn{conn, beforeWrite}, err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	locktest.Must(t, err)
	t.Cleanup(pool.Close)
	d := pgstore.New(pool)
	t.Cleanup(func() { _ = d.Close() })
	_, err = d.LoadResponse(t.Context(), "tables")
	locktest.Must(t, err)
	return d
}

func lockerOn(t *testing.T, d driver.Driver) *baton.Locker {
	locker, err := baton.New(d)
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func guardOf(t *testing.T, locker *baton.Locker) *once.Guard {
	guard, err := once.New(locker)
	locktest.Must(t, err)
	return guard
}

func order(t *testing.T, guard *once.Guard, key string, again bool) {
	t.Helper()
	result, replayed, err := guard.Do(t.Context(), key, nil, func(context.Context) ([]byte, error) { return []byte(key), nil })
	if string(result) != key || replayed != again || err != nil {
		t.Errorf("Do(%q) = %q, %v, %v", key, result, replayed, err)
	}
}

// twoRoundTrips takes the least of a few counts, since a new connection, a ping or a sweep adds its own.
func twoRoundTrips(t *testing.T, s *testserver.Store) {
	var messages atomic.Int64
	guard := guardOf(t, lockerOn(t, watchedStore(t, s, func() { messages.Add(1) })))
	for round, want := range []int64{2, 1} {
		least := int64(100)
		for i := range 5 {
			messages.Store(0)
			order(t, guard, fmt.Sprint(i), round > 0)
			least = min(least, messages.Load())
		}
		if least != want {
			t.Errorf("delivery %d took %d round trips, want %d", round+1, least, want)
		}
	}
}

// ordersReadLittle has the plans, for one order and for a batch, made while the tables are empty.
func ordersReadLittle(t *testing.T, s *testserver.Store) {
	db, pool := testserver.DB(t, s), newPool(t, sqltest.With(s.URL(), "pool_max_conns=1"), nil)
	sqltest.Exec(t, db, pgstore.Schema(), "VACUUM ANALYZE baton_claims, baton_responses", "ALTER TABLE baton_responses SET (autovacuum_enabled = off)")
	guard := guardOf(t, lockerOn(t, pgstore.New(pool)))
	const orders, results = 30, 20_000
	readBy := func(round string) (rows int) {
		order(t, guard, round, false)
		var wg sync.WaitGroup
		for i := range orders {
			wg.Go(func() { order(t, guard, fmt.Sprint(round, i), false) })
		}
		wg.Wait()
		_, err := pool.Exec(t.Context(), "SELECT pg_stat_force_next_flush()")
		locktest.Must(t, errors.Join(err, pool.QueryRow(t.Context(), `SELECT sum(idx_tup_read)::int FROM pg_stat_user_indexes
			WHERE relname = 'baton_responses'`).Scan(&rows)))
		return rows
	}
	before := readBy("empty")
	sqltest.Exec(t, db, fmt.Sprintf("INSERT INTO baton_responses SELECT int4send(n), 1e15, 'done' FROM generate_series(1, %d) n", results))
	if read := readBy("full") - before; read < orders || read >= results {
		t.Errorf("%d orders read %d rows beside %d results", orders, read, results)
	}
}

// thousandsOfOrders delivers each key twice at once, over a slow link. Its work ends
// only after a renewal, and all at one moment.
func thousandsOfOrders(t *testing.T, s *testserver.Store) {
	const keys = 1500
	locker := lockerOn(t, watchedStore(t, s, func() { time.Sleep(5 * time.Millisecond) }))
	guard, bystander := guardOf(t, locker), locktest.Lock(t, locker, "bystander")
	var runs [keys]atomic.Int32
	var wg sync.WaitGroup
	end := time.Now().Add(5 * time.Second)
	for i := range 2 * keys {
		wg.Go(func() {
			ran := false
			_, _, err := guard.Do(t.Context(), fmt.Sprint(i/2), nil, func(context.Context) ([]byte, error) {
				ran = true
				runs[i/2].Add(1)
				time.Sleep(time.Until(end))
				return make([]byte, 200), nil
			})
			if err != nil && (ran || !errors.Is(err, once.ErrInFlight) && !errors.Is(err, baton.ErrUnavailable)) {
				t.Errorf("key %d (ran: %v): %v", i/2, ran, err)
			}
		})
	}
	wg.Wait()
	locktest.Unlock(t, bystander)
	done := 0
	for key := range runs {
		if done += int(runs[key].Load()); runs[key].Load() > 1 {
			t.Errorf("key %d ran twice", key)
		}
	}
	var stored int
	locktest.Must(t, s.Row("SELECT count(*) FROM baton_responses WHERE length(response) >= 200", &stored))
	if done == 0 || stored != done {
		t.Errorf("%d keys ran, and %d have a result", done, stored)
	}
}
