//go:build unix

package pool_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/pool"
	_ "github.com/baton/baton/store/redisstore"
)

const (
	memberEnv     = "BATON_POOL_MEMBER"
	processShards = 12
	beatFormat    = "%d %s %d %d\n"
)

// TestMain lets the test binary stand in for a service.
func TestMain(m *testing.M) {
	if url := os.Getenv(memberEnv); url != "" {
		log.Fatal(beMember(url))
	}
	m.Run()
}

// A beat says that a process was at work on a shard, and was right to be.
type beat struct {
	at    int64
	shard string
	token int64
	pid   int
}

func beMember(url string) error {
	locker, err := baton.Open(context.Background(), url, baton.TTL(3*time.Second))
	if err != nil {
		return err
	}
	return pool.Spread(context.Background(), locker, "g", numbered(processShards), func(ctx context.Context, shard string) error {
		// The time is read before the hold is checked, so it is true wherever a pause falls.
		lock := baton.Held(ctx, "g/"+shard)
		for now := time.Now(); lock.Err() == nil && ctx.Err() == nil; now = time.Now() {
			fmt.Printf(beatFormat, now.UnixNano(), shard, lock.Token(), os.Getpid())
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	})
}

func readBeats(t *testing.T, path string) (beats []beat) {
	text, err := os.ReadFile(path)
	locktest.Must(t, err)
	for line := range strings.Lines(string(text)) {
		if strings.HasSuffix(line, "\n") {
			var b beat
			_, err := fmt.Sscanf(line, beatFormat, &b.at, &b.shard, &b.token, &b.pid)
			locktest.Must(t, err)
			beats = append(beats, b)
		}
	}
	slices.SortFunc(beats, func(a, b beat) int { return cmp.Compare(a.at, b.at) })
	return beats
}

func TestShardsFollowProcessesThatAreKilledAndPaused(t *testing.T) {
	t.Parallel()
	url := redisserver.Start(t).URL()
	self, err := os.Executable()
	locktest.Must(t, err)
	out, err := os.OpenFile(filepath.Join(t.TempDir(), "beats"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	locktest.Must(t, err)
	defer func() { _ = out.Close() }()
	start := func() *os.Process {
		cmd := new(testserver.Process).Command(t, self)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), memberEnv+"="+url), out, os.Stderr
		locktest.Must(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		})
		return cmd.Process
	}
	settle := func(what string, members ...*os.Process) {
		since, want := time.Now().UnixNano(), map[int]int{}
		for _, p := range members {
			want[p.Pid] = processShards / len(members)
		}
		testserver.Eventually(t, "every shard is at work, in even shares, "+what, func() bool {
			time.Sleep(200 * time.Millisecond)
			workers, shares := map[string]int{}, map[int]int{}
			for _, b := range readBeats(t, out.Name()) {
				if b.at > since {
					workers[b.shard] = b.pid
				}
			}
			for _, pid := range workers {
				shares[pid]++
			}
			return maps.Equal(shares, want)
		})
	}

	a, b, c, d := start(), start(), start(), start()
	settle("at the start", a, b, c, d)
	locktest.Must(t, a.Kill())
	settle("after a kill", b, c, d)
	locktest.Must(t, testserver.Signal(b, syscall.SIGSTOP))
	settle("during a pause", c, d)
	locktest.Must(t, b.Signal(syscall.SIGCONT))
	settle("after the pause", b, c, d)
	e := start()
	locktest.Must(t, c.Kill())
	settle("after a join and a kill at once", b, d, e)

	latest := map[string]beat{}
	for _, b := range readBeats(t, out.Name()) {
		if last := latest[b.shard]; b.token < last.token || b.token == last.token && b.pid != last.pid {
			t.Fatalf("a shard had two workers: %+v after %+v", b, last)
		}
		latest[b.shard] = b
	}
}
