//go:build linux || darwin

package watchdog

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// wakeEvery bounds a sleep, because timers stand still while the machine sleeps.
const wakeEvery = 250 * time.Millisecond

// init does the work of the watchdog and exits, if this process is one. Waiting
// for main would add the start-up of every store's client to each run.
func init() {
	if len(os.Args) < 2 || os.Args[0] != processName {
		return
	}
	var fds []int
	for _, arg := range os.Args[1:] {
		fd, err := strconv.Atoi(arg)
		if err != nil {
			return
		}
		unix.CloseOnExec(fd)
		fds = append(fds, fd)
	}
	runtime.LockOSThread() // the command is tied to the thread that starts it
	socket := os.NewFile(uintptr(fds[0]), "client")

	// Signals reach the command through the client. They are caught and not
	// ignored here, since the command would inherit that.
	Notify(make(chan os.Signal, 1))

	g := &guard{reports: gob.NewEncoder(socket), group: unix.Getpgrp(), family: newFamily(0, os.Getpid())}
	if orders := readOrders(socket); !g.watch(orders) {
		g.family.stop(func(began instant) instant {
			select {
			case o := <-orders:
				g.times.update(o.Times)
			default:
			}
			return g.times.killTime(began)
		})
		g.report(report{Stopped: true})
	}
	os.Exit(0)
}

func readOrders(socket *os.File) <-chan order {
	orders := make(chan order)
	go func() {
		defer close(orders)
		for decoder := gob.NewDecoder(socket); ; {
			var o order
			if decoder.Decode(&o) != nil {
				return
			}
			orders <- o
		}
	}()
	return orders
}

// A guard is the state of the watchdog process.
type guard struct {
	reports *gob.Encoder
	family  *family
	times   schedule

	// group is the process group in which the command starts: the client's at a
	// terminal, so that it is part of the shell's job, and otherwise the
	// watchdog's, so that a signal to the client's group arrives only once.
	group  int
	termed bool // group has been sent SIGTERM

	begun, ended bool
}

// watch returns true when it is dismissed, and false if the command must stop.
func (g *guard) watch(orders <-chan order) bool {
	children := make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	for {
		var wake <-chan time.Time
		if g.begun {
			wake = time.After(min(g.times.Until.left(), wakeEvery))
		}
		var o order
		open := true
		select {
		case o, open = <-orders:
		case <-children:
		case <-wake:
		}
		switch g.times.update(o.Times); {
		case o.Dismiss:
			return true
		case !open, o.Stop, g.times.StopBy != 0, (g.begun || o.Begin != nil) && g.times.Until.left() <= 0:
			return false
		case o.Begin != nil:
			g.begun = true
			g.begin(o.Begin)
		case o.Signal != 0:
			g.pass(o.Signal, o.Typed)
		default:
			g.collect()
		}
	}
}

func (g *guard) begin(c *Command) {
	err := adoptOrphans()
	if err == nil {
		g.family.command, err = syscall.ForkExec(c.Path, c.Args, &syscall.ProcAttr{
			Env: c.Env, Files: []uintptr{0, 1, 2}, Sys: dieWithParent(),
		})
	}
	if err != nil {
		failure := report{Errno: unix.EINVAL}
		errors.As(err, &failure.Errno)
		g.report(failure)
		return
	}
	// Leave the shell's job, so that Ctrl-Z does not stop the watchdog. A mere
	// process group would not do: the command's exit could then orphan the job,
	// and the kernel would hang up on all of it if the client is stopped.
	_, _ = unix.Setsid() // fails if it has left already
	g.report(report{PID: g.family.command})
}

// collect reaps children, and reports the end of the command. What a command
// leaves when a signal ends it is unfinished work: that is asked to stop, and
// the hold lasts until it has.
func (g *guard) collect() {
	f := g.family
	running := f.status == nil
	f.reap()
	switch {
	case f.status == nil || g.ended:
	case !f.status.Signaled():
		g.ended = true
		g.report(report{Code: f.status.ExitStatus()})
	case f.extinct():
		g.ended = true
		g.report(report{Code: 128 + int(f.status.Signal())})
	case running:
		for _, p := range f.members() {
			if !g.termed || p.group != g.group {
				_ = unix.Kill(p.pid, unix.SIGTERM)
			}
		}
	}
}

// pass delivers a signal once. One that asks for the end goes to the whole group
// if that is the command's own, as Ctrl-C would: a shell runs no trap while it
// waits for a child.
func (g *guard) pass(sig syscall.Signal, typed bool) {
	reached := typed
	if g.group == os.Getpid() && (sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGTERM) {
		reached = true
		g.termed = g.termed || sig == unix.SIGTERM
		_ = unix.Kill(-g.group, sig)
	}
	for _, p := range g.family.heads() {
		if !reached || p.group != g.group {
			_ = unix.Kill(p.pid, sig)
		}
	}
}

// report ignores errors, since a dead client also shows as the end of its orders.
func (g *guard) report(r report) { _ = g.reports.Encode(r) }
