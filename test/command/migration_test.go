//go:build unix

package command_test

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
)

func TestAMigrationThatResetsTheSchemaIsALossUnlessBatonHasItsOwn(t *testing.T) {
	t.Parallel()
	for query, code := range map[string]int{"": exitLost, "&schema=baton": 0} {
		t.Run(query, func(t *testing.T) {
			t.Parallel()
			server := pgserver.Start(t)
			migration := newHost(t, server.URL()+query).hold("--ttl", "PT1H", "migrate")
			if err := server.Execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public"); err != nil {
				t.Fatal(err)
			}
			migration.finish(code)
		})
	}
}

func inBoth(ctx context.Context, redis, postgres *baton.Locker, name string, work func(ctx context.Context, token int64) error) error {
	return redis.Do(ctx, name, func(ctx context.Context) error {
		old := baton.Held(ctx, name).Token()
		return postgres.Do(ctx, name, func(ctx context.Context) error {
			return work(ctx, max(old, baton.Held(ctx, name).Token()))
		})
	})
}

// Where a member of a moving fleet takes its lock.
const (
	onRedis = iota
	onBoth
	onPostgres
)

// A till is what the fleet's lock guards.
type till struct {
	db    *sql.DB
	guard *sqlguard.Guard
	busy  atomic.Bool
	last  atomic.Int64
}

// sell makes a fenced write, and fails beside another holder or if the token has not risen.
func (s *till) sell(ctx context.Context, token int64) error {
	if s.busy.Swap(true) {
		return errors.New("two holders")
	}
	defer s.busy.Store(false)
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := s.guard.Fence(ctx, tx, "stock", token); err != nil {
		return err
	}
	if last := s.last.Swap(token); token <= last {
		return fmt.Errorf("token %d came after %d", token, last)
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO sales VALUES ($1)", token); err != nil {
		return err
	}
	time.Sleep(50 * time.Millisecond) // long enough for a second holder to meet it
	return tx.Commit()
}

// sellUnder runs a script whose ./sell.sh prints its token, and sells before letting that end.
func (s *till) sellUnder(h *host, script string) error {
	var stderr transcript
	cmd := h.program("sh", "-ec", script)
	cmd.Stderr = &stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	var token int64
	_, err := fmt.Fscanln(bufio.NewReader(stdout), &token)
	if err == nil {
		err = s.sell(context.Background(), token)
	}
	if err = errors.Join(err, stdin.Close(), cmd.Wait()); err != nil {
		return fmt.Errorf("%w: %s", err, &stderr)
	}
	return nil
}

// A member sells over and over, in whichever store it has been rolled out to.
type member struct {
	phase, sales atomic.Int64
	sell         func(phase int64) error
}

func TestAFleetMovesFromRedisToPostgresAsTheManualSays(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/changing-stores.md")
	locktest.Must(t, err)
	block := func(language string) string {
		return string(regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(page)[1])
	}
	redis, server := redisserver.Start(t), pgserver.Start(t)
	for tables, prepare := range map[string]string{
		"new tables":      "SELECT 1",
		"year-old tables": "SELECT setval(pg_get_serial_sequence('baton_claims', 'token'), CAST(date_part('epoch', now() - interval '1 year') * 1e6 AS bigint))",
	} {
		t.Run(tables, func(t *testing.T) {
			postgres := testserver.Database(t, server)
			h := newHost(t, postgres.URL())
			h.env = append(h.env, "REDIS="+redis.URL(), "POSTGRES="+postgres.URL())
			h.write("sell.sh", "#!/bin/sh\necho $BATON_TOKEN; cat\n", 0o700)
			h.run(0, "doctor")
			locktest.Must(t, errors.Join(postgres.Execute(prepare), postgres.Execute("CREATE TABLE sales (token bigint)")))
			db := testserver.DB(t, postgres)
			shop := &till{db: db, guard: sqlguard.New(db, sqlguard.Postgres)}

			var fleet []*member
			scripts := []string{`baton run --store "$REDIS" stock -- ./sell.sh`, block("sh"), `baton run --store "$POSTGRES" stock -- ./sell.sh`}
			for range 2 {
				from, to := locktest.Open(t, redis.URL()), locktest.Open(t, postgres.URL())
				fleet = append(fleet, &member{sell: func(phase int64) error { return shop.sellUnder(h, scripts[phase]) }}, &member{sell: func(phase int64) error {
					alone := func(ctx context.Context) error { return shop.sell(ctx, baton.Held(ctx, "stock").Token()) }
					switch phase {
					case onRedis:
						return from.Do(t.Context(), "stock", alone)
					case onBoth:
						return inBoth(t.Context(), from, to, "stock", shop.sell)
					}
					return to.Do(t.Context(), "stock", alone)
				}})
			}
			moveFleet(t, fleet, func() { locktest.Must(t, postgres.Execute(block("sql"))) })
		})
	}
}

// moveFleet takes the members through the phases one at a time, while all of them contend.
func moveFleet(t *testing.T, fleet []*member, raiseTokens func()) {
	running, stop := context.WithCancel(t.Context())
	var members sync.WaitGroup
	defer members.Wait()
	defer stop()
	for i, m := range fleet {
		members.Go(func() {
			for ; running.Err() == nil; m.sales.Add(1) {
				phase := m.phase.Load()
				if err := m.sell(phase); err != nil {
					t.Errorf("member %d in phase %d: %v", i, phase, err)
					stop()
				}
			}
		})
	}
	// The first of two sales may have begun before the latest change.
	letAllSell := func() {
		var before []int64
		for _, m := range fleet {
			before = append(before, m.sales.Load())
		}
		for i, m := range fleet {
			testserver.Eventually(t, "each member has sold", func() bool { return running.Err() != nil || m.sales.Load() >= before[i]+2 })
		}
	}
	rollOut := func(phase int64) {
		for _, m := range fleet {
			m.phase.Store(phase)
			letAllSell()
		}
	}
	letAllSell()
	rollOut(onBoth)
	raiseTokens()
	letAllSell()
	rollOut(onPostgres)
}
