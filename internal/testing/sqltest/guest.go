package sqltest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
)

// Roles has a server's statements about a role. Each is a format for its name.
type Roles struct {
	Create    []string // with the password "secret", and the rights for the tables
	Limit     string   // to %[2]d connections
	Password  string   // is set to %[2]s
	Sessions  string   // lists their IDs
	Terminate string   // ends the session with this ID
}

// PostgresRoles and MySQLRoles are for a database that has baton's tables.
var (
	PostgresRoles = Roles{
		Create: []string{"CREATE ROLE %s LOGIN PASSWORD 'secret'", "GRANT ALL ON ALL TABLES IN SCHEMA public TO %s"},
		Limit:  "ALTER ROLE %s CONNECTION LIMIT %d", Password: "ALTER ROLE %s PASSWORD '%s'",
		Sessions: "SELECT pid FROM pg_stat_activity WHERE usename = '%s'", Terminate: "SELECT pg_terminate_backend(%d)",
	}
	MySQLRoles = Roles{
		Create: []string{"CREATE USER %s IDENTIFIED BY 'secret'", "GRANT ALL ON * TO %s"},
		Limit:  "ALTER USER %s WITH MAX_USER_CONNECTIONS %d", Password: "ALTER USER %s IDENTIFIED BY '%s'",
		Sessions: "SELECT id FROM information_schema.processlist WHERE user = '%s'", Terminate: "KILL %d",
	}
)

// A Role is an ordinary user of a store.
type Role struct {
	*testserver.Store
	name  string
	roles Roles
	admin *sql.DB
}

// New makes the store's tables, and a role that may use them.
func (r Roles) New(t *testing.T, s *testserver.Store, name string) *Role {
	_ = ByURL(s.URL())(t).Close()
	own := *s
	own.URLFor = func(addrs []string) string { return As(s.URLFor(addrs), name, "secret") }
	role := &Role{Store: &own, name: name, roles: r, admin: testserver.DB(t, s)}
	for _, statement := range r.Create {
		Exec(t, role.admin, fmt.Sprintf(statement, name))
	}
	return role
}

func (r *Role) limit(t *testing.T, n int) *Role {
	Exec(t, r.admin, fmt.Sprintf(r.roles.Limit, r.name, n))
	return r
}

func (r *Role) sessions(t *testing.T) (ids []int64) {
	rows, err := r.admin.QueryContext(t.Context(), fmt.Sprintf(r.roles.Sessions, r.name))
	locktest.Must(t, err)
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var id int64
		locktest.Must(t, rows.Scan(&id))
		ids = append(ids, id)
	}
	locktest.Must(t, rows.Err())
	return ids
}

// ChangePassword also ends the role's sessions.
func (r *Role) ChangePassword(t *testing.T, password string) {
	Exec(t, r.admin, fmt.Sprintf(r.roles.Password, r.name, password))
	for _, id := range r.sessions(t) {
		_, _ = r.admin.ExecContext(t.Context(), fmt.Sprintf(r.roles.Terminate, id)) // it may have ended by itself
	}
}

// occupy takes up to n connections, as an application would, and keeps them until the test ends.
func (r *Role) occupy(t *testing.T, n int) (conns []*sql.Conn) {
	db := testserver.DB(t, r.Store)
	db.SetMaxIdleConns(0)
	for range n {
		conn, err := db.Conn(t.Context())
		if err != nil {
			break
		}
		t.Cleanup(func() { _ = conn.Close() })
		conns = append(conns, conn)
	}
	return conns
}

// Guest checks how clients share a limited number of connections with the application.
func Guest(t *testing.T, server *testserver.Store, roles Roles) {
	tests := map[string]func(*testing.T){}
	for name, test := range map[string]func(*testing.T, *testserver.Store, Roles){
		"RoleWithOneConnectionWaitsHoldsAndReleases": oneConnection,
		"HolderOutlastsAFullConnectionTable":         holderInAFullTable,
		"WaitersLeaveWhenTheApplicationGrows":        waitersLeave,
		"WaitersOfACrowdedServerRenewOnABeat":        waitersRenewOnABeat,
		"ManyHoldersLeaveHalfOfTheConnections":       manyHolders,
		"RefusedHolderDoesNotTakeMoreThanItsShare":   refusedHolder,
		"LoginThatHasWorkedIsWaitedFor":              loginIsWaitedFor,
	} {
		tests[name] = func(t *testing.T) { test(t, testserver.Database(t, server), roles) }
	}
	Parallel(t, tests)
}

func isNotNow(err error) bool { return storekit.IsNotNow(err) && !storekit.IsFinal(err) }

// renew is a holder's renewal.
func (c *Claim) renew(ctx context.Context, d driver.Driver) error {
	held := c.Claim
	held.Held = true
	st, err := d.Renew(ctx, held)
	if err == nil && st.State != driver.Holding {
		return fmt.Errorf("the claim is %v", st.State)
	}
	return err
}

func oneConnection(t *testing.T, s *testserver.Store, roles Roles) {
	d, other := ByURL(roles.New(t, s, "single").limit(t, 1).URL())(t), ByURL(s.URL())(t)
	locker, ctx := Locker(t, d), locktest.Context(t)
	first := Enqueue(t, other, "a", time.Hour, driver.Holding)
	waiter := locktest.QueueUp(t, locker, "a")
	for range 3 { // what the waiter does meanwhile must leave the connection to other calls
		_, err := locker.List(ctx, "")
		locktest.Must(t, err)
		time.Sleep(100 * time.Millisecond)
	}
	first.Release(t, other)
	held := waiter.Await(t)
	Contend(t, d, other)
	locktest.Unlock(t, held)
	testserver.Eventually(t, "the table is empty", func() bool { return s.Size(t) == 0 })
}

func holderInAFullTable(t *testing.T, s *testserver.Store, roles Roles) {
	const most = 10
	role := roles.New(t, s, "squeezed").limit(t, most)
	taken := role.occupy(t, most-2) // so the server is crowded before the hold begins
	d := ByURL(role.URL())(t)
	holder := Enqueue(t, d, "a", time.Hour, driver.Holding)
	for range 3 {
		time.Sleep(100 * time.Millisecond) // a client that keeps no connection has closed it by now
		locktest.Must(t, holder.renew(t.Context(), d))
		taken = append(taken, role.occupy(t, most)...)
	}
	var wg sync.WaitGroup
	for range 20 { // more at once than it has connections
		wg.Go(func() {
			_, err := d.(driver.Responses).LoadResponse(t.Context(), "k")
			if err = errors.Join(err, holder.renew(t.Context(), d)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()

	testserver.Eventually(t, "a newcomer is told to come back", func() bool {
		taken = append(taken, role.occupy(t, most)...)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		late, err := driver.Open(ctx, role.URL())
		if err == nil {
			_ = late.Close()
		}
		return isNotNow(err)
	})
}

// idleClients opens clients that each have one claim in the wanted state.
func idleClients(t *testing.T, role *Role, n int, name func(int) string, want driver.State) (clients []driver.Driver, claims []*Claim) {
	for i := range n {
		d, c := ByURL(role.URL())(t), NewClaim(name(i), time.Hour)
		testserver.Eventually(t, "the client has got its claim in", func() bool {
			st, err := d.Enqueue(t.Context(), c.Claim)
			time.Sleep(storekit.AskedPause(err, 0)) // a client that retries sooner is busy, and keeps its connection
			c.Token = st.Token
			return err == nil && st.State == want
		})
		clients, claims = append(clients, d), append(claims, c)
	}
	return clients, claims
}

func waitersLeave(t *testing.T, s *testserver.Store, roles Roles) {
	const most = 24
	role, other := roles.New(t, s, "growing").limit(t, most), ByURL(s.URL())(t)
	first := Enqueue(t, other, "a", time.Hour, driver.Holding)
	clients, claims := idleClients(t, role, 6, func(int) string { return "a" }, driver.Waiting)
	taken := 0
	testserver.Eventually(t, "the application has all the connections but one", func() bool {
		time.Sleep(100 * time.Millisecond)
		taken += len(role.occupy(t, most-1-taken))
		return taken == most-1
	})
	first.Release(t, other)
	for i, c := range claims {
		testserver.Eventually(t, "the waiter is served", func() bool {
			select {
			case n := <-c.notices:
				return n.Token == c.Token
			default:
				return false
			}
		})
		c.Release(t, other)
		_ = clients[i].Close()
	}
}

func waitersRenewOnABeat(t *testing.T, s *testserver.Store, roles Roles) {
	const most, period = 24, storekit.DefaultGrace / 3
	role := roles.New(t, s, "thronged").limit(t, most)
	Enqueue(t, ByURL(s.URL())(t), "a", time.Hour, driver.Holding)
	role.occupy(t, most/2)
	clients, claims := idleClients(t, role, 2, func(int) string { return "a" }, driver.Waiting)
	for i, d := range clients {
		st, err := d.Renew(t.Context(), claims[i].Claim)
		locktest.Must(t, err)
		if st.Recheck <= 0 || st.Recheck > period {
			t.Fatalf("a waiter is to ask again in %v, so it keeps the pace of those that started with it", st.Recheck)
		}
	}
}

func manyHolders(t *testing.T, s *testserver.Store, roles Roles) {
	const most = 8
	role := roles.New(t, s, "many").limit(t, most)
	clients, claims := idleClients(t, role, most+2, func(i int) string { return fmt.Sprint(i) }, driver.Holding)
	testserver.Eventually(t, "all have renewed, and half of the connections are free", func() bool {
		renewed := true
		for i, c := range claims {
			time.Sleep(100 * time.Millisecond) // a client that renews without a pause is busy, and keeps its connection
			renewed = c.renew(t.Context(), clients[i]) == nil && renewed
		}
		time.Sleep(500 * time.Millisecond)
		return renewed && len(role.sessions(t)) <= most/2
	})
}

// refusedHolder has a holder that cannot count the others for a while, since it cannot connect.
func refusedHolder(t *testing.T, s *testserver.Store, roles Roles) {
	const most = 8
	role, other := roles.New(t, s, "refused").limit(t, most), ByURL(s.URL())(t)
	for i := range most / 2 {
		Enqueue(t, other, fmt.Sprint(i), time.Hour, driver.Holding)
	}
	role.occupy(t, most/2)
	clients, claims := idleClients(t, role, 1, func(int) string { return "late" }, driver.Holding)
	renew := func() error {
		time.Sleep(500 * time.Millisecond)
		return claims[0].renew(t.Context(), clients[0])
	}
	leavesNoConnection := func() bool {
		err := renew()
		time.Sleep(500 * time.Millisecond)
		return err == nil && len(role.sessions(t)) <= most/2
	}
	testserver.Eventually(t, "the holder connects for each renewal", leavesNoConnection)

	role.limit(t, most/2)
	for range 12 { // until what the client knows of the server is out of date
		if err := renew(); !isNotNow(err) {
			t.Fatalf("a renewal with no connection free: %v", err)
		}
	}
	role.limit(t, most)
	testserver.Eventually(t, "the holder connects for each renewal again", leavesNoConnection)
}

func loginIsWaitedFor(t *testing.T, s *testserver.Store, roles Roles) {
	role := roles.New(t, s, "rotated")
	d := ByURL(role.URL())(t)
	holder := Enqueue(t, d, "a", time.Hour, driver.Holding)
	testserver.Eventually(t, "the login is rejected", func() bool {
		role.ChangePassword(t, "other")
		err := holder.renew(t.Context(), d)
		if storekit.IsFinal(err) {
			t.Fatal(err)
		}
		return isNotNow(err)
	})
	Fails(t, role.URL(), driver.ErrRefused, "rotated")
	role.ChangePassword(t, "secret")
	testserver.Eventually(t, "the hold is renewed", func() bool { return holder.renew(t.Context(), d) == nil })
}

// RenewalsGoFirst keeps hundreds of lists and results waiting for a client's one
// connection, and counts how many are served while a renewal waits.
func RenewalsGoFirst(t *testing.T, d driver.Driver) {
	const readers = 400
	holder := Enqueue(t, d, "held", time.Hour, driver.Holding)
	var served atomic.Int64
	var stop atomic.Bool
	var wg sync.WaitGroup
	defer func() { _ = d.Close() }()
	defer wg.Wait()
	defer stop.Store(true)
	for i := range readers {
		wg.Go(func() {
			for err := error(nil); !stop.Load(); served.Add(1) {
				if i%2 == 0 {
					_, err = d.List(t.Context(), driver.Query{Prefix: "other"})
				} else {
					_, err = d.(driver.Responses).LoadResponse(t.Context(), "k")
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	testserver.Eventually(t, "the readers are at work", func() bool { return served.Load() >= readers })
	passed := make([]int64, 15)
	for i := range passed {
		before := served.Load()
		locktest.Must(t, holder.renew(t.Context(), d))
		passed[i] = served.Load() - before
	}
	if slices.Sort(passed); passed[len(passed)/2] > 20 {
		t.Errorf("these numbers of reads went before each renewal: %v", passed)
	}
}
