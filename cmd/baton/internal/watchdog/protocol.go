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
	Times schedule

	Begin *Command
	Stop  bool // as closing the socket, but more Times may follow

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

// A schedule is [Times] on the shared clock.
type schedule struct {
	Until, StopBy instant
	Grace         time.Duration
}

func (s *schedule) update(next schedule) {
	if next.Until > s.Until {
		s.Until, s.Grace = next.Until, next.Grace
	}
	if next.StopBy != 0 {
		s.StopBy = next.StopBy
	}
}

// killTime is the end of a grace that began at the given time, or at the deadline.
func (s *schedule) killTime(began instant) instant {
	end := min(began, s.Until) + instant(s.Grace)
	if s.StopBy != 0 {
		return min(end, s.StopBy)
	}
	return end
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
