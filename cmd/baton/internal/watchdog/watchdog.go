// Package watchdog runs a command that must be dead by a deadline, with all its
// descendants, whatever happens to the process that asked for it.
//
// On Linux and macOS the command's parent is a second copy of the program, which
// is sent each deadline. It stops the command when the deadline passes or its
// client dies, and the client does so if the watchdog dies. On Windows a job
// object stands in for it.
package watchdog

import (
	"errors"
	"time"
)

// Times say when a command is stopped.
type Times struct {
	// Until is the deadline, at which it gets SIGTERM. It only moves later.
	Until time.Time
	// Grace is the time from SIGTERM to SIGKILL, while Until is the deadline.
	Grace time.Duration
	// StopBy, if set, brings SIGTERM now, and SIGKILL then unless the grace ends
	// sooner. It can be moved either way, also during the grace.
	StopBy time.Time
}

// An Outcome says how a command ended.
type Outcome struct {
	// Code is its exit code, or 128 plus the signal that ended it.
	Code int
	// Err is why it could not be started, or one of the errors below.
	Err error
}

// Why a command was stopped.
var (
	ErrStopped = errors.New("the command was stopped because the hold ran out")
	ErrDied    = errors.New("the command was stopped because its watchdog died")
)

// A Command is a program to run on the client's own standard streams.
type Command struct {
	Path string
	Args []string // the first is the program's name
	Env  []string
}
