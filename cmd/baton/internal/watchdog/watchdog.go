// Package watchdog runs a command that must be dead by a deadline, with all its
// descendants, whatever happens to the process that asked for it.
//
// On Linux and macOS the command's parent is a second copy of the program, which
// is sent each deadline. It stops the command when the deadline passes or its
// client dies, and the client does so if the watchdog dies. On Windows a job
// object stands in for it.
package watchdog

import "errors"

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
