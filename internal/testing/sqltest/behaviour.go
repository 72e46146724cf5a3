package sqltest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// Behaviour checks what the driver contract leaves open, each part in a new
// database on the server.
func Behaviour(t *testing.T, server *testserver.Store) {
	tests := map[string]func(*testing.T){}
	for name, test := range map[string]func(*testing.T, *testserver.Store){
		"TwentyClientsStartAtOnceOnAnEmptyDatabase": startTogether,
		"AnOpenClientSweeps":                        openClientSweeps,
		"OpeningSweeps":                             openingSweeps,
		"UnknownFormatIsRefused":                    unknownFormat,
		"LapsedIDQueuesAgainAtTheEnd":               lapsedIDQueuesAgain,
		"ReleaseTakesAnyTextAsAnID":                 releaseTakesAnyText,
		"HundredsOfNamesAtOnceLeaveNothing":         manyNames,
		"LongQueueFollowsTheRule":                   LongQueueFollowsTheRule,
		"LapsedCrowdIsPassedOver":                   lapsedCrowdIsPassedOver,
		"DropOfTheTablesIsALoss":                    dropIsALoss,
		"DelayThatEndsAtOnceIsNoLoss":               shortDelayIsNoLoss,
		"ClockThatWentBackIsARisk":                  clockWentBack,
		"CargoOfEveryKindSharesBatches":             cargoSharesBatches,
		"ExpiredValuesAreInNobodysWay":              expiredValues,
		"DamagedMarkIsFound":                        damagedMark,
		"LocksDoWithoutTheResponses":                withoutResponses,
	} {
		tests[name] = func(t *testing.T) { test(t, testserver.Database(t, server)) }
	}
	Parallel(t, tests)
}

func startTogether(t *testing.T, s *testserver.Store) {
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			d, err := driver.Open(t.Context(), s.URL())
			if err == nil {
				defer func() { _ = d.Close() }()
				_, err = d.Enqueue(t.Context(), NewClaim(fmt.Sprint(i%3), time.Hour).Claim)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if got := s.Size(t); got != 20 {
		t.Errorf("the table has %d claims, want 20", got)
	}
}

// litter leaves rows that end at once, and one of each kind that lasts.
func litter(t *testing.T, d driver.Driver, n int) {
	var wg sync.WaitGroup
	for i := range n + 1 {
		name, keep := fmt.Sprint(i), time.Millisecond
		if i == n {
			keep = time.Hour
		}
		wg.Go(func() {
			if _, err := d.Enqueue(t.Context(), NewClaim(name, max(keep, time.Second)).Claim); err != nil {
				t.Error(err)
			}
		})
		if err := d.(driver.Responses).SaveResponse(t.Context(), name, []byte{1}, keep); err != nil {
			t.Error(err)
		}
	}
	wg.Wait()
}

func swept(t *testing.T, db *sql.DB) bool {
	return Number(t, db, "SELECT count(*) FROM baton_claims WHERE id <> '1'") == 1 &&
		Number(t, db, "SELECT count(*) FROM baton_responses") == 1
}

func openClientSweeps(t *testing.T, s *testserver.Store) {
	litter(t, ByURL(s.URL())(t), 300)
	db := testserver.DB(t, s)
	testserver.Eventually(t, "only the live rows are left", func() bool {
		time.Sleep(200 * time.Millisecond)
		return swept(t, db)
	})
}

func openingSweeps(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	litter(t, d, 3)
	awaitClaims(t, d, 1)
	_ = d.Close()
	if ByURL(s.URL())(t); !swept(t, testserver.DB(t, s)) {
		t.Error("rows that had ended are still there")
	}
}

func awaitClaims(t *testing.T, d driver.Driver, want int) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprint(want, " claims are live"), func() bool {
		entries, err := d.List(t.Context(), driver.Query{})
		return err == nil && len(entries) == want
	})
}

func unknownFormat(t *testing.T, s *testserver.Store) {
	_ = ByURL(s.URL())(t).Close()
	Exec(t, testserver.DB(t, s), "UPDATE baton_format SET version = 2")
	Fails(t, s.URL(), driver.ErrRefused, "format 2")
}

func lapsedIDQueuesAgain(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	c := Enqueue(t, d, "a", 2*time.Second, driver.Holding)
	awaitClaims(t, d, 0)
	if st, err := d.Enqueue(t.Context(), c.Claim); err != nil || st.State != driver.Holding || st.Token <= c.Token {
		t.Errorf("Enqueue = %+v, %v; want it to hold with a token above %d", st, err, c.Token)
	}
}

func releaseTakesAnyText(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	c := Enqueue(t, d, "a", time.Hour, driver.Holding)
	for _, id := range []string{"", "it's", c.ID + " ", c.ID[:15] + "''" + c.ID[17:]} {
		if err := d.Release(t.Context(), driver.Release{Name: "a", ID: id}); err != nil || s.Size(t) != 1 {
			t.Errorf("Release of ID %q: %v, and %d claims are left", id, err, s.Size(t))
		}
	}
}

func manyNames(t *testing.T, s *testserver.Store) {
	lockers := []*baton.Locker{Locker(t, ByURL(s.URL())(t)), Locker(t, ByURL(s.URL())(t))}
	var inside [300]atomic.Int32
	var wg sync.WaitGroup
	for i := range 2 * len(inside) {
		wg.Go(func() {
			err := lockers[i%2].Do(t.Context(), fmt.Sprint(i/2), func(context.Context) error {
				defer inside[i/2].Add(-1)
				if inside[i/2].Add(1) != 1 {
					t.Error("two holders")
				}
				time.Sleep(10 * time.Millisecond)
				return nil
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	testserver.Eventually(t, "the table is empty", func() bool { return s.Size(t) == 0 })
}

func dropIsALoss(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	lock, err := Locker(t, d).Lock(t.Context(), "migrate")
	if err != nil {
		t.Fatal(err)
	}
	other := Enqueue(t, d, "other", time.Hour, driver.Holding)
	Exec(t, testserver.DB(t, s), "DROP TABLE baton_claims", "DROP TABLE baton_responses", "DROP TABLE baton_format")
	if st, err := d.Renew(t.Context(), other.Claim); err != nil || st.State != driver.Gone {
		t.Errorf("Renew = %v, %v; want gone", st.State, err)
	}
	if err := lock.Unlock(t.Context()); !errors.Is(err, baton.ErrLost) {
		t.Errorf("Unlock = %v, want a loss", err)
	}
}

// shortDelayIsNoLoss releases holds whose MinHold is all but over, so that they
// lapse while the transaction is still running.
func shortDelayIsNoLoss(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	var joined, released sync.WaitGroup
	var lost atomic.Int32
	const holds = 200
	joined.Add(holds)
	for i := range holds {
		released.Go(func() {
			c := NewClaim(fmt.Sprint(max(i, holds/2)), time.Hour) // one long queue, and many short ones
			c.Mode = driver.Shared
			_, err := d.Enqueue(t.Context(), c.Claim)
			joined.Done()
			joined.Wait()
			if err == nil {
				err = d.Release(t.Context(), driver.Release{Name: c.Name, ID: c.ID, After: time.Millisecond, Strict: true})
			}
			if errors.Is(err, driver.ErrGone) {
				lost.Add(1)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
	released.Wait()
	if n := lost.Load(); n > 0 {
		t.Errorf("%d of %d live holds were reported lost", n, holds)
	}

	c := Enqueue(t, d, "twice", time.Hour, driver.Holding)
	again := driver.Release{Name: c.Name, ID: c.ID, After: time.Hour, Strict: true}
	Exec(t, testserver.DB(t, s), "UPDATE baton_claims SET released = 1, expires = since - 1000 WHERE id <> '1'")
	if err := d.Release(t.Context(), again); !errors.Is(err, driver.ErrGone) {
		t.Errorf("releasing a claim whose earlier delay is over gave %v, want gone", err)
	}
}

func clockWentBack(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	Enqueue(t, d, "a", time.Hour, driver.Holding)
	Exec(t, testserver.DB(t, s), "UPDATE baton_claims SET since = since + 31536000000, expires = expires + 31536000000")
	Warns(t, d, "clock", "gone back")
}

// NewcomerNeverPasses restarts the token counter under a holder.
func NewcomerNeverPasses(t *testing.T, s *testserver.Store, restart string) {
	d := ByURL(s.URL())(t)
	for i, mode := range []driver.Mode{driver.Exclusive, driver.Shared} {
		name := fmt.Sprint(i)
		Enqueue(t, d, name, time.Hour, driver.Holding).Release(t, d)
		holder := Enqueue(t, d, name, time.Hour, driver.Holding)
		Exec(t, testserver.DB(t, s), restart)
		c := NewClaim(name, time.Hour)
		c.Mode = mode
		if st, err := d.Enqueue(t.Context(), c.Claim); err != nil || st.State != driver.Waiting || st.Token <= holder.Token {
			t.Errorf("Enqueue = %+v, %v; want it to wait behind token %d", st, err, holder.Token)
		}
	}
}

// Locker returns a Locker whose leases outlast any test, so that only a
// wake-up can serve its waiters.
func Locker(t *testing.T, d driver.Driver) *baton.Locker {
	t.Helper()
	locker, err := baton.New(d, baton.TTL(time.Hour), baton.Wait(2*time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

// Contend checks that clients exclude each other and that each is served.
func Contend(t *testing.T, clients ...driver.Driver) {
	var inside, last atomic.Int64
	var wg sync.WaitGroup
	for _, d := range clients {
		locker := Locker(t, d)
		for range 3 {
			wg.Go(func() {
				for range 5 {
					lock, err := locker.Lock(t.Context(), "contended")
					if err != nil {
						t.Error(err)
						return
					}
					if inside.Add(1) != 1 || last.Swap(lock.Token()) >= lock.Token() {
						t.Error("two holders, or a token did not rise")
					}
					time.Sleep(time.Millisecond)
					inside.Add(-1)
					if err := lock.Unlock(t.Context()); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	wg.Wait()
}

// SharesOneConnection checks a client whose borrowed pool has one connection.
// query is the application's own use of that pool.
func SharesOneConnection(t *testing.T, d, other driver.Driver, query func(context.Context) error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var holds, blockers, waiters []*Claim
	for i := range 10 {
		holds = append(holds, Enqueue(t, d, fmt.Sprint("held ", i), time.Hour, driver.Holding))
		blockers = append(blockers, Enqueue(t, other, fmt.Sprint("awaited ", i), time.Hour, driver.Holding))
		waiters = append(waiters, Enqueue(t, d, fmt.Sprint("awaited ", i), time.Hour, driver.Waiting))
	}
	for i, c := range holds {
		if err := query(ctx); err != nil {
			t.Fatal(err)
		}
		if st, err := d.Renew(ctx, c.Claim); err != nil || st.State != driver.Holding {
			t.Fatalf("Renew = %v, %v", st.State, err)
		}
		blockers[i].Release(t, other)
		waiters[i].AwaitGrant(t)
	}
	if err := d.Close(); err != nil {
		t.Fatal(err)
	}
	if err := query(ctx); err != nil {
		t.Errorf("the pool does not work after Close: %v", err)
	}
}

// ReadsTheClockAfterTheLock keeps a renewal waiting for a lock until its claim
// has lapsed. lockAll takes every lock that a transaction could need.
func ReadsTheClockAfterTheLock(t *testing.T, s *testserver.Store, lockAll string) {
	d := ByURL(s.URL())(t)
	c := Enqueue(t, d, "a", 3*time.Second, driver.Holding)
	tx, err := testserver.DB(t, s).Begin()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := tx.Exec(lockAll); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	defer func() { _ = tx.Rollback() }()
	wg.Go(func() {
		if st, err := d.Renew(t.Context(), c.Claim); err != nil || st.State != driver.Gone {
			t.Errorf("Renew = %v, %v; want gone", st.State, err)
		}
	})
	awaitClaims(t, d, 0)
}

// SurvivesACrash kills the server under a holder and a waiter.
func SurvivesACrash(t *testing.T, s *testserver.Store) {
	a, b := ByURL(s.URL())(t), ByURL(s.URL())(t)
	holder := Enqueue(t, a, "a", time.Hour, driver.Holding)
	waiter := Enqueue(t, b, "a", time.Hour, driver.Waiting)
	last := Enqueue(t, a, "idle", time.Hour, driver.Holding)
	last.Release(t, a)

	s.Nodes[0].Restart(t)
	var st driver.Status
	testserver.Eventually(t, "the store answers", func() bool {
		var err error
		st, err = a.Renew(t.Context(), holder.Claim)
		return err == nil
	})
	if st.State != driver.Holding || st.Token != holder.Token {
		t.Errorf("Renew = %+v, want it to hold token %d", st, holder.Token)
	}
	fresh := ByURL(s.URL())(t)
	if next := Enqueue(t, fresh, "idle", time.Hour, driver.Holding); next.Token <= last.Token {
		t.Errorf("token %d came after %d", next.Token, last.Token)
	}
	holder.Release(t, fresh)
	waiter.AwaitTurn(t, b)
}
