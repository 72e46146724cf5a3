//go:build linux || darwin

package watchdog

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A process is a row of the system's process table.
type process struct{ pid, parent, group int }

// A family is a command and its descendants, as seen by their ancestor.
type family struct {
	command int              // zero before it starts
	status  *unix.WaitStatus // nil until the command has been reaped

	// Where orphans are not adopted, they are recognised by these.
	group int          // the watchdog's process group
	seen  map[int]bool // the members at the last look
}

func newFamily(command, group int) *family {
	return &family{command: command, group: group, seen: map[int]bool{command: command != 0}}
}

// reap collects dead children, and reports whether none is left.
func (f *family) reap() bool {
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil); {
		case err != nil:
			return err == unix.ECHILD
		case pid == 0:
			return false
		case pid == f.command:
			f.status = &status
		}
	}
}

// extinct reports whether all are dead. Where orphans are adopted the kernel's
// answer is exact, while a look at the process table can miss a fork.
func (f *family) extinct() bool { return f.reap() && (adopts || len(f.members()) == 0) }

// members returns the family, parents first.
func (f *family) members() []process {
	self := os.Getpid()
	var found []process
	children := map[int][]process{}
	for _, p := range processTable() {
		switch {
		case p.pid == self:
		case p.parent == self, !adopts && (p.group == f.group || f.seen[p.pid]):
			found = append(found, p)
		default:
			children[p.parent] = append(children[p.parent], p)
		}
	}
	clear(f.seen)
	for i := 0; i < len(found); i++ {
		f.seen[found[i].pid] = true
		found = append(found, children[found[i].pid]...)
	}
	return found
}

// heads returns the command, or once it has ended, the members with no parent
// in the family.
func (f *family) heads() []process {
	if f.command != 0 && f.status == nil {
		group, _ := unix.Getpgid(f.command)
		return []process{{pid: f.command, group: group}}
	}
	var heads []process
	for _, p := range f.members() {
		if !f.seen[p.parent] {
			heads = append(heads, p)
		}
	}
	return heads
}

func (f *family) signal(signals ...unix.Signal) {
	for _, p := range f.members() {
		for _, sig := range signals {
			_ = unix.Kill(p.pid, sig)
		}
	}
}

// stop sends SIGTERM, then SIGKILL until all are dead. It keeps asking for the time
// of that, for a grace that began at the call.
func (f *family) stop(killTime func(began instant) instant) {
	const poll = 5 * time.Millisecond
	began := now()
	if killTime(began).left() > 0 && !f.extinct() {
		f.signal(unix.SIGTERM, unix.SIGCONT)
	}
	for killTime(began).left() > 0 && !f.extinct() {
		time.Sleep(min(poll, killTime(began).left()))
	}
	// The pause grows, since another user's process, as under sudo, may live on.
	for pause := time.Millisecond; !f.extinct(); pause = min(2*pause, wakeEvery) {
		f.signal(unix.SIGKILL)
		time.Sleep(pause)
	}
}
