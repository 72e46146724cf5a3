//go:build linux || darwin

package watchdog

import (
	"encoding/gob"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Watchdog runs one command. Schedule may be called from any goroutine, and the
// other methods from one.
type Watchdog struct {
	pid      int
	socket   *os.File
	terminal *os.File // the controlling terminal, or nil

	begun, stopped bool
	running        atomic.Bool // the command has been started
	dismissed      atomic.Bool
	ended          chan Outcome
	gone           chan struct{} // closed when listen returns

	mu     sync.Mutex
	orders *gob.Encoder
	times  schedule
}

// Start launches a watchdog and does not wait for it.
//
// The watchdog has the connections in keep open too, so that even if the caller
// is killed their peers see them close only after the command is dead.
//
// Start must not run beside other code that starts processes. If the watchdog
// dies, every descendant of the caller is taken to be the command's.
func Start(keep ...syscall.Conn) (*Watchdog, error) {
	w := &Watchdog{ended: make(chan Outcome, 1), gone: make(chan struct{})}
	w.terminal, _ = os.Open("/dev/tty") // fails if there is none
	if err := w.spawn(keep); err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	w.orders = gob.NewEncoder(w.socket)
	return w, nil
}

func (w *Watchdog) spawn(keep []syscall.Conn) error {
	self, err := executable()
	if err != nil {
		return err
	}
	if err := adoptOrphans(); err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(pair[1]) }()
	unix.CloseOnExec(pair[0])
	w.socket = os.NewFile(uintptr(pair[0]), "watchdog")
	args := []string{processName, strconv.Itoa(pair[1])}
	for _, conn := range keep {
		fd, err := inheritable(conn)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
		args = append(args, strconv.Itoa(fd))
	}

	// A socket is inherited under its own number, because 3 may be a file that
	// the user opened for the command. At a terminal the watchdog stays in our
	// process group until the command has inherited that.
	w.pid, err = syscall.ForkExec(self, args, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: w.terminal == nil},
	})
	return err
}

// inheritable returns a copy of conn's descriptor that stays open in a child.
func inheritable(conn syscall.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(own uintptr) { fd, err = unix.Dup(int(own)) }); closed != nil {
		return 0, closed
	}
	return fd, err
}

// Schedule sets the times. Without a deadline the command is not started.
func (w *Watchdog) Schedule(t Times) {
	s := schedule{Until: instantOf(t.Until), Grace: t.Grace}
	if !t.StopBy.IsZero() {
		s.StopBy = instantOf(t.StopBy)
	}
	w.send(order{Times: s})
}

// Begin starts the command. The channel gets its outcome once it has ended and,
// unless it exited of its own accord, once its descendants have too.
func (w *Watchdog) Begin(c Command) <-chan Outcome {
	w.begun = true
	w.send(order{Begin: &c})
	go w.listen()
	return w.ended
}

// Signal passes a signal on, unless the terminal has sent it to the command too.
func (w *Watchdog) Signal(sig os.Signal) {
	key := sig == unix.SIGINT || sig == unix.SIGQUIT
	w.send(order{Signal: sig.(syscall.Signal), Typed: key && w.running.Load() && w.foreground()})
}

func (w *Watchdog) foreground() bool {
	if w.terminal == nil {
		return false
	}
	group, err := unix.IoctlGetInt(int(w.terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// Stop begins to end the command and its descendants, ahead of the deadline.
func (w *Watchdog) Stop() {
	w.stopped = true
	_ = unix.Kill(w.pid, unix.SIGCONT) // in case somebody stopped it
	w.send(order{Stop: true})
}

// Close ends the watchdog. After Stop it waits until the command and its
// descendants are dead; otherwise it leaves alone what still runs.
func (w *Watchdog) Close() {
	switch {
	case !w.begun:
		_ = unix.Kill(w.pid, unix.SIGKILL)
	case !w.stopped:
		w.dismissed.Store(true)
		w.send(order{Dismiss: true})
		fallthrough
	default:
		<-w.gone
	}
	// Only now may the process ID be reused.
	_, _ = unix.Wait4(w.pid, nil, 0, nil)
	_ = w.socket.Close()
	if w.terminal != nil {
		_ = w.terminal.Close()
	}
}

// send ignores errors, since listen notices a dead watchdog.
func (w *Watchdog) send(o order) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.times.update(o.Times)
	_ = w.orders.Encode(o)
}

func (w *Watchdog) listen() {
	defer close(w.gone)
	reports := gob.NewDecoder(w.socket)
	var last report
	command, told := 0, false
	for {
		var r report
		if reports.Decode(&r) != nil {
			break
		}
		switch last = r; {
		case r.PID != 0:
			command = r.PID
			w.running.Store(true)
		case !told:
			told = true
			w.ended <- r.outcome()
		}
	}
	if last.Stopped || w.dismissed.Load() {
		return
	}
	// The watchdog died, and its orphans are ours.
	newFamily(command, w.pid).stop(func(began instant) instant {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.times.killTime(began)
	})
	if !told {
		w.ended <- Outcome{Err: ErrDied}
	}
}

func (r report) outcome() Outcome {
	switch {
	case r.Stopped:
		return Outcome{Err: ErrStopped}
	case r.Errno != 0:
		return Outcome{Err: r.Errno}
	}
	return Outcome{Code: r.Code}
}
