package sqltest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/testing/testserver"
)

// Endless makes a wait outlast any test.
const Endless = "failover_grace=1h"

// Answer repeats a call until a server that has just come back answers it.
func Answer(t *testing.T, call func() (driver.Status, error)) (st driver.Status) {
	t.Helper()
	testserver.Eventually(t, "the store answers", func() bool {
		var err error
		if st, err = call(); storekit.IsFinal(err) {
			t.Fatal(err)
		}
		return err == nil
	})
	return st
}

// Asks adds a claim, whose answer must report a wait or not, with a token above after.
func Asks(t *testing.T, d driver.Driver, name string, waits bool, after int64) *Claim {
	t.Helper()
	c := NewClaim(name, time.Hour)
	st := Answer(t, func() (driver.Status, error) { return d.Enqueue(t.Context(), c.Claim) })
	if (st.Grace != nil) != waits || st.Token <= after {
		t.Errorf("Enqueue on %q = %+v; want a token above %d, and a wait: %v", name, st, after, waits)
	}
	c.Token = st.Token
	return c
}

// LaggingStandbyIsPromoted has a lock taken under default settings, which the
// standby never hears of. It leaves the pair with the old primary dead.
func LaggingStandbyIsPromoted(t *testing.T, p *testserver.Pair, url func() string) {
	Asks(t, ByURL(url())(t), "earlier", false, 0)
	p.AwaitStandby(t)
	p.Standby().Kill()
	first := Locker(t, ByURL(url())(t))
	for range 40 { // a PostgreSQL standby knows of the next 32 tokens
		lock, err := first.Lock(t.Context(), "job")
		if err != nil || lock.Unlock(t.Context()) != nil {
			t.Fatal(err)
		}
	}
	held, err := first.Lock(t.Context(), "job")
	if err != nil {
		t.Fatal(err)
	}
	promoted := failOver(t, p)

	second := Locker(t, ByURL(url())(t))
	Asks(t, ByURL(With(url(), "failover_grace=0"))(t), "a hasty client", false, held.Token())
	Asks(t, ByURL(With(url(), Endless))(t), "a later client", true, held.Token())
	next, err := second.Lock(t.Context(), "job")
	if err != nil {
		t.Fatal(err)
	}
	if took := time.Since(promoted); took < storekit.DefaultGrace || !errors.Is(held.Err(), baton.ErrLost) || next.Token() <= held.Token() {
		t.Errorf("token %d came %v later, while the hold of token %d had %v", next.Token(), took, held.Token(), held.Err())
	}
}

// failOver kills the primary, and promotes the standby, which was killed earlier.
// It returns when the promotion began.
func failOver(t *testing.T, p *testserver.Pair) time.Time {
	t.Helper()
	p.Primary().Kill()
	p.Standby().Launch(t)
	p.Standby().Await(t)
	defer p.Promote(t)
	return time.Now()
}

// MarkWasNotReplicated promotes a standby that has not even heard of baton's tables.
func MarkWasNotReplicated(t *testing.T, p *testserver.Pair) {
	if err := p.Execute("CREATE TABLE orders (id INT PRIMARY KEY)"); err != nil {
		t.Fatal(err)
	}
	p.AwaitStandby(t)
	p.Standby().Kill()
	open := func() driver.Driver { return ByURL(With(p.At(p.Primary()).URL(), Endless))(t) }
	holder := Asks(t, open(), "job", false, 0)
	failOver(t, p)
	holder = Asks(t, open(), "job", true, holder.Token)

	// Failing back is a failover too, although that server has granted before.
	p.Rejoin(t)
	p.Primary().Kill()
	p.Promote(t)
	d := ByURL(With(p.At(p.Primary()).URL(), Endless))(t)
	asked := time.Now()
	c := Asks(t, d, "job", true, holder.Token)
	if st, err := d.Renew(t.Context(), c.Claim); err != nil || st.Grace == nil || st.Grace.Left < time.Hour-time.Since(asked)-10*time.Millisecond {
		t.Errorf("Renew = %+v, %v; want a wait that has begun anew", st, err)
	}
}

// SnapshotIsPutBack restores the server's files under two clients, which reach it
// through via. It first checks that a restart costs no more than the rest of the wait.
func SnapshotIsPutBack(t *testing.T, server *testserver.Process, via *testserver.Store) {
	const wait = 2 * time.Second
	open := ByURL(With(via.URL(), "failover_grace="+wait.String()))
	a := open(t)
	holder := Asks(t, a, "kept", false, 0)
	data := filepath.Join(server.Dir, "data")
	server.Kill()
	if out, err := exec.Command("cp", "-a", data, data+".old").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	server.Launch(t)
	server.Await(t)
	time.Sleep(wait + time.Second) // MySQL tells its start in whole seconds
	Asks(t, a, "after a restart", false, holder.Token)

	b := ByURL(With(via.URL(), Endless))(t)
	lost := Asks(t, a, "lost", false, 0)
	server.Kill()
	if err := errors.Join(os.RemoveAll(data), os.Rename(data+".old", data)); err != nil {
		t.Fatal(err)
	}
	server.Launch(t)
	server.Await(t)
	Asks(t, b, "lost", true, lost.Token)
	lost.Held = true
	if st := Answer(t, func() (driver.Status, error) { return a.Renew(t.Context(), lost.Claim) }); st.State != driver.Gone {
		t.Errorf("the forgotten holder was told %v", st.State)
	}
}

// Marks checks the tokens and the mark, each part in a new database on the server.
// restore makes baton_claims again from a copy.
func Marks(t *testing.T, server *testserver.Store, restore ...string) {
	tests := map[string]func(*testing.T){}
	for name, test := range map[string]func(*testing.T, *testserver.Store){
		"TokensRiseThroughADropOfTheTables": tokensRiseThroughADrop,
		"WaitersAreToldOfTheWait":           waitersAreTold,
		"TablesAreRestoredOnARunningServer": func(t *testing.T, s *testserver.Store) {
			holder := Asks(t, ByURL(s.URL())(t), "a", false, 0)
			time.Sleep(1100 * time.Millisecond) // MySQL tells a table's age in whole seconds
			Exec(t, testserver.DB(t, s), restore...)
			Asks(t, ByURL(With(s.URL(), Endless))(t), "b", true, holder.Token)
		},
	} {
		tests[name] = func(t *testing.T) { test(t, testserver.Database(t, server)) }
	}
	Parallel(t, tests)
}

func tokensRiseThroughADrop(t *testing.T, s *testserver.Store) {
	for range 2 {
		clock := time.Now().Add(-time.Millisecond).UnixMicro() // as another store's tokens are
		d := ByURL(s.URL())(t)
		Asks(t, d, "a", false, clock)
		if entries, err := d.List(t.Context(), driver.Query{}); err != nil || len(entries) != 1 {
			t.Errorf("List = %+v, %v; want only the one claim", entries, err)
		}
		Exec(t, testserver.DB(t, s), "DROP TABLE baton_claims", "DROP TABLE baton_responses", "DROP TABLE baton_format")
	}
}

// waitersAreTold takes away the mark, which is a sign to the clients that have seen it.
func waitersAreTold(t *testing.T, s *testserver.Store) {
	open := ByURL(With(s.URL(), Endless))
	a, b := open(t), open(t)
	holder := Enqueue(t, a, "a", time.Hour, driver.Holding)
	near, far := NewClaim("a", time.Hour), NewClaim("a", time.Hour)
	near.Mode, far.Mode = driver.Shared, driver.Shared
	for d, c := range map[driver.Driver]*Claim{a: near, b: far} {
		if st, err := d.Enqueue(t.Context(), c.Claim); err != nil || st.State != driver.Waiting {
			t.Fatalf("Enqueue = %+v, %v", st, err)
		}
	}
	Exec(t, testserver.DB(t, s), "DELETE FROM baton_claims WHERE id = '1'")
	holder.Held = true
	if st, err := a.Renew(t.Context(), holder.Claim); err != nil || st.State != driver.Holding || st.Grace == nil {
		t.Errorf("Renew = %+v, %v; want it to hold on, and to report the wait", st, err)
	}
	if n := near.nextNotice(t); n.Grace == nil {
		t.Errorf("the waiter got %+v, want the wait", n)
	}
	holder.Release(t, a)
	if n := far.nextNotice(t); n != (driver.Notice{}) {
		t.Errorf("another client's waiter got %+v, want a hint", n)
	}
	if st, err := b.Renew(t.Context(), far.Claim); err != nil || st.Grace == nil {
		t.Errorf("Renew = %+v, %v; want the wait", st, err)
	}
}

// SmallTokensAreRaised starts from tables that an earlier version has used.
func SmallTokensAreRaised(t *testing.T, s *testserver.Store, tables ...string) {
	Exec(t, testserver.DB(t, s), append(tables, "INSERT INTO baton_claims (name, id, mode, slots, owner, since, expires) "+
		"VALUES ('a', '"+strings.Repeat("0", 32)+"', 0, 0, 'old', 0, 99999999999999)")...)
	clock := time.Now().Add(-time.Millisecond).UnixMicro()
	d := ByURL(s.URL())(t)
	Asks(t, d, "a", false, clock)
	if entries, err := d.List(t.Context(), driver.Query{}); err != nil || len(entries) != 2 || entries[0].Token != 1 || entries[1].State != driver.Waiting {
		t.Errorf("List = %+v, %v; want the newcomer behind token 1", entries, err)
	}
}

// RivalsAreRefused opens a URL that names two servers which both take writes.
func RivalsAreRefused(t *testing.T, url string) {
	testserver.Eventually(t, "both servers answer in time, and the URL is refused", func() bool {
		d, err := driver.Open(t.Context(), url)
		if err == nil {
			_ = d.Close()
		}
		return errors.Is(err, driver.ErrRefused) && strings.Contains(err.Error(), "several of the URL's servers take writes")
	})
}
