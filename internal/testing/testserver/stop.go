package testserver

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

// Signal signals a process. With SIGSTOP it returns only once that has taken
// effect: all threads run on until one of them is scheduled to take the signal,
// which on a busy machine is long enough to take a lock.
func Signal(p *os.Process, sig syscall.Signal) error {
	err := p.Signal(sig)
	if err == nil && sig == syscall.SIGSTOP {
		awaitStop(p.Pid)
	}
	return err
}

// awaitStop returns at once on a system without Linux's /proc.
func awaitStop(pid int) {
	for stopIsPending(pid) {
		time.Sleep(time.Millisecond)
	}
}

// livePending finds the pending signals of a process that is neither stopped nor dead.
var livePending = regexp.MustCompile(`(?ms)^State:\s+[RSD] .*^ShdPnd:\s+(\w+)`)

func stopIsPending(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := livePending.FindSubmatch(status)
	if match == nil {
		return false
	}
	mask, _ := strconv.ParseUint(string(match[1]), 16, 64)
	return mask&(1<<(syscall.SIGSTOP-1)) != 0
}
