package watchdog

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	sharedClock = unix.CLOCK_MONOTONIC // which counts sleep here
	adopts      = false
)

func executable() (string, error) { return os.Executable() }

func adoptOrphans() error { return nil }

func dieWithParent() *syscall.SysProcAttr { return nil }

func processTable() []process {
	const zombie = 5 // SZOMB in sys/proc.h
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var table []process
	for _, p := range all {
		if p.Proc.P_stat != zombie {
			table = append(table, process{int(p.Proc.P_pid), int(p.Eproc.Ppid), int(p.Eproc.Pgid)})
		}
	}
	return table
}
