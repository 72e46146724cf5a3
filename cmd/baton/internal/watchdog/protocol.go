//go:build linux || darwin

package watchdog

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// processName marks the watchdog. Its first argument is the number of the socket
// on which it reads orders and writes reports. It only keeps the others open.
const processName = "baton-watchdog"

// An order goes from the client to the watchdog. Closing the socket without
// Dismiss is the order to stop the command, so a client that dies gives it too.
type order struct {
	Until instant       // a later deadline
	Grace time.Duration // from SIGTERM to SIGKILL, while Until is the deadline

	Begin *Command

	Signal syscall.Signal
	Typed  bool // the terminal sent Signal to the client's whole process group

	Dismiss bool // exit, and leave alone what still runs
}

// A report goes back: first PID, then the end of the command.
type report struct {
	PID     int
	Code    int
	Errno   syscall.Errno
	Stopped bool
}

// An instant is a reading of a clock that all processes share, and that runs on
// while the machine sleeps. A duration would be wrong after a pause in transit.
type instant time.Duration

func now() instant {
	var ts unix.Timespec
	_ = unix.ClockGettime(sharedClock, &ts) // fails only for an unknown clock
	return instant(ts.Nano())
}

// instantOf reads the shared clock first, so that a pause makes the result early.
func instantOf(t time.Time) instant {
	base := now()
	return base + instant(min(time.Until(t), time.Until(t.Round(0))))
}

func (i instant) left() time.Duration { return time.Duration(i - now()) }

// killTime is the end of a grace that begins now, or began at the deadline.
func killTime(until instant, grace time.Duration) instant {
	return min(now(), until) + instant(grace)
}

// Notify relays to c the signals that are meant for the command. One that was
// ignored from the start, as under nohup, stays so and is inherited so.
func Notify(c chan<- os.Signal) {
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}
