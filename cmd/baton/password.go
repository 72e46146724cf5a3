package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/nestedrun"
	"github.com/baton/baton/internal/rawurl"
	"github.com/baton/baton/internal/storekit/password"
)

const (
	passwordVariable = "BATON_PASSWORD_COMMAND"
	// passwordScope names the command and the store of an enclosing run's flag, so
	// that a nested run does not send that store's password to another.
	passwordScope = "BATON_PASSWORD_SCOPE"
)

// passwords has a source for the store that the user named, if it has a password
// command. Another store, such as that of the proxy's responses, has none.
var passwords = map[string]*password.Source{}

// choosePassword reads the flag, else the variable. It passes the flag on to the
// commands that baton runs.
func choosePassword(cmd *cobra.Command, store string) error {
	command, origin := os.Getenv(passwordVariable), passwordVariable
	scope := func(store string) string { return nestedrun.Fingerprint(command) + ":" + store }
	here := nestedrun.Fingerprint(store)
	if flag := cmd.Flag("password-command"); flag.Changed {
		if command, origin = flag.Value.String(), "--password-command"; strings.TrimSpace(command) == "" {
			return usagef("--password-command is empty; give a command that prints the password")
		}
		if err := errors.Join(os.Setenv(passwordVariable, command), os.Setenv(passwordScope, scope(here))); err != nil {
			return usagef("--password-command: %w", err)
		}
	} else if outer := os.Getenv(passwordScope); strings.TrimSpace(command) == "" || strings.HasPrefix(outer, scope("")) && outer != scope(here) {
		return nil
	}
	switch kind, _, _ := strings.Cut(rawurl.Split(store).Scheme, "+"); kind {
	case "redis", "rediss", "redlock", "postgres", "postgresql", "mysql", "mariadb":
		passwords[store] = password.NewSource(func() (string, error) { return runPasswordCommand(command) })
		return nil
	}
	return usagef("%s needs a Redis, PostgreSQL or MySQL store", origin)
}

// withPassword returns the context for opening a store. It runs the store's password
// command first: one that has never worked is not waited for, as a later failure is.
func withPassword(ctx context.Context, store string) (context.Context, error) {
	source := passwords[store]
	if source == nil {
		return ctx, nil
	}
	if _, err := source.Fresh(ctx); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fmt.Errorf("open: %w: %s", baton.ErrRefused, err.Error())
	}
	return password.With(ctx, source), nil
}

func runPasswordCommand(command string) (string, error) {
	text, err := password.Output(func(ctx context.Context) *exec.Cmd { return password.Shell(ctx, command) })
	if err == nil && strings.ContainsAny(text, "\r\n\x00") {
		err = errors.New("printed more than one line of text")
	}
	if err != nil {
		return "", fmt.Errorf("the password command %w", err)
	}
	return text, nil
}
