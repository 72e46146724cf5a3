//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/testing/testserver"
)

// meters are the kernel's counts, which treat every store and library alike and
// cost the run nothing.
type meters struct {
	requests  int64
	serverCPU time.Duration
}

func readMeters(at endpoint) meters {
	if at.pid == 0 {
		return meters{}
	}
	return meters{requests: segmentsSent(at.addr), serverCPU: cpuTime(at.pid)}
}

// ownCPU is the time that this process has used.
func ownCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // every Linux has this clock
	return time.Duration(used.Nano())
}

func (m meters) since(earlier meters) meters {
	return meters{m.requests - earlier.requests, m.serverCPU - earlier.serverCPU}
}

// segmentsSent counts the TCP segments with data that this process's open
// connections have sent to addr. On loopback that is one for each write, so a
// batch or a pipeline is one request.
func segmentsSent(addr string) (n int64) {
	files, _ := os.ReadDir("/proc/self/fd")
	for _, file := range files {
		fd, _ := strconv.Atoi(file.Name())
		remote, _ := unix.Getpeername(fd)
		if ip, ok := remote.(*unix.SockaddrInet4); !ok || strconv.Itoa(ip.Port) != testserver.Port(addr) {
			continue
		}
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			n += int64(info.Data_segs_out)
		}
	}
	return n
}

// cpuTime is the time used by a process and its children, living or not.
func cpuTime(pid int) (total time.Duration) {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every Linux
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, err := os.ReadFile(path)
		if err != nil {
			continue // it has exited
		}
		// The fields after the program's name, from the third in proc(5).
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) < 15 || fields[1] != strconv.Itoa(pid) && path != fmt.Sprintf("/proc/%d/stat", pid) {
			continue
		}
		for _, field := range fields[11:15] {
			ticks, _ := strconv.Atoi(field)
			total += time.Duration(ticks) * tick
		}
	}
	return total
}
