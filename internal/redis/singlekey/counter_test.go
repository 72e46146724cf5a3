package singlekey_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/redis/singlekey"
	"github.com/baton/baton/internal/testing/testserver"
)

const rounds = 50

// startForeign returns once the process is about to ask for the lock.
func startForeign(t *testing.T, addr, kind string) *exec.Cmd {
	t.Helper()
	// Debian's python3-redis is installed for this interpreter only.
	python := testserver.Program(t, "/usr/bin/python3")
	cmd := exec.CommandContext(t.Context(), python, "testdata/foreign.py", kind, testserver.Port(addr), strconv.Itoa(rounds))
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		_, err = bufio.NewReader(out).ReadString('\n')
	}
	if err != nil {
		t.Fatalf("%s: %v", kind, err)
	}
	return cmd
}

func TestBatonAndPythonClientsLoseNoUpdate(t *testing.T) {
	foreigners := map[singlekey.Layout][]string{
		singlekey.Plain:     {"set_nx_px", "redis_py_lock"},
		singlekey.Timestamp: {"setnx_getset", "setnx_getset"},
	}
	eachLayout(t, func(t *testing.T, layout singlekey.Layout) {
		f := start(t, layout)
		f.redis.Set(t.Context(), "counter", 0, 0)

		// Everyone starts from behind this hold, and baton goes on until the
		// others have finished, so that they are sure to compete.
		gate := f.lock("stock")
		var processes []*exec.Cmd
		for _, kind := range foreigners[layout] {
			processes = append(processes, startForeign(t, f.store.Addrs[0], kind))
		}
		var finished atomic.Bool
		var ours, lastToken atomic.Int64
		increment := func(ctx context.Context) error {
			if token := baton.Held(ctx, "stock").Token(); lastToken.Swap(token) >= token {
				t.Errorf("token %d did not rise", token)
			}
			seen, err := f.redis.Get(ctx, "counter").Int()
			if err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
			ours.Add(1)
			return f.redis.Set(ctx, "counter", seen+1, 0).Err()
		}
		var workers sync.WaitGroup
		for range 2 {
			workers.Go(func() {
				for n := 0; n < rounds || !finished.Load(); n++ {
					if err := f.locker.Do(t.Context(), "stock", increment); err != nil {
						t.Error(err)
						return
					}
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
		if got := f.value("counter"); got != "0" {
			t.Errorf("the counter reached %s while baton held the lock", got)
		}
		if err := gate.Unlock(t.Context()); err != nil {
			t.Error(err)
		}
		for _, process := range processes {
			if err := process.Wait(); err != nil {
				t.Error(err)
			}
		}
		finished.Store(true)
		workers.Wait()

		theirs := len(processes) * rounds
		t.Logf("%d updates by baton and %d by Python", ours.Load(), theirs)
		if got, want := f.value("counter"), strconv.Itoa(int(ours.Load())+theirs); got != want {
			t.Errorf("the counter is %s after %s updates", got, want)
		}
	})
}
