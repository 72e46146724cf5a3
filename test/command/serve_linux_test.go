package command_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// The cost is the growth of the server's peak resident memory. The client asks a hundred at a time.
func TestServeKeepsTenThousandHoldsInFiftyMegabytes(t *testing.T) {
	t.Parallel()
	const holds, batch = 10_000, 100
	j := newHost(t, redisserver.Start(t).URL()).job("serve", "--ttl", "10m")
	peak := func() float64 {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", j.cmd.Process.Pid))
		locktest.Must(t, err)
		kB, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
		locktest.Must(t, err)
		return kB * 1024 / 1e6
	}
	j.stdout.await(t, "hello 0")
	idle := peak()
	for id := 1; id <= holds; id++ {
		_, err := fmt.Fprintf(j.stdin, "lock %d name=order%%2F%[1]d\n", id)
		locktest.Must(t, err)
		if id%batch == 0 {
			testserver.Eventually(t, "they are granted", func() bool { return strings.Count(j.stdout.String(), "granted") == id })
		}
	}
	cost := peak() - idle
	if t.Logf("%.0f MB when idle, and %.0f MB more for the holds", idle, cost); cost >= 50 {
		t.Fail()
	}
	j.finish(0)
}
