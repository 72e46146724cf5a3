package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
)

// The exit codes follow sysexits.h and the shell.
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 76
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)

// An exitError ends baton with a code, and with a message unless err is nil.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

func usagef(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// action gives the errors of a subcommand their exit codes. An error that has
// none then comes from cobra, and is about the command line.
func action(do func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := do(cmd, args)
		switch {
		case err == nil || errors.As(err, new(*exitError)):
			return err
		case errors.Is(err, baton.ErrLost):
			return &exitError{exitLost, err}
		case errors.Is(err, baton.ErrInvalid), errors.Is(err, errors.ErrUnsupported):
			return &exitError{exitUsage, err}
		}
		return &exitError{exitUnavailable, err}
	}
}

// report prints the message of an exitError and returns its code.
func report(err error) int {
	var exit *exitError
	if !errors.As(err, &exit) {
		return 0
	}
	if exit.err != nil {
		warn(exit.err.Error())
	}
	return exit.code
}

// warn writes one line to stderr.
func warn(message string) {
	fmt.Fprintln(os.Stderr, "baton:", oneLine(hideSecrets(strings.TrimPrefix(message, "baton: "))))
}

// messageOf is the text of an error for a JSON field.
func messageOf(err error) string { return hideSecrets(strings.TrimPrefix(err.Error(), "baton: ")) }
