package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/once"
)

type forgetFlags struct{ request, key, scope, responses string }

func newForget() *cobra.Command {
	var f forgetFlags
	cmd := &cobra.Command{
		Use:   "forget NAME | --request KEY | --key KEY",
		Short: "Let a job, a request or a message run again",
		Long: `Remove the record that keeps work from running again: that of "baton run --once NAME",
of an HTTP request, or of a key of the Go package once.

Find out first whether interrupted work took effect, since the next try repeats it.
It is no error if nothing is on record. The exit code is 75 while the work runs.`,
		Example: `  baton forget nightly
  baton forget --request "$REQUEST_KEY"
  baton forget --key order-17 --scope billing`,
		Args:              f.check,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			locker, err := openLocker(cmd)
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			var what string
			var found bool
			if len(args) == 1 {
				what = fmt.Sprintf("job %q", args[0])
				found, err = forgetJob(cmd.Context(), locker, args[0])
			} else {
				what, found, err = f.forgetKey(cmd, locker)
			}
			switch busy, running := errors.AsType[*baton.BusyError](err); {
			case running:
				return &exitError{exitBusy, fmt.Errorf("%s is running, so nothing was removed: %w", what, busy)}
			case err != nil:
				return err
			case found:
				warn(what + " is forgotten, and its next try will run")
			case len(args) == 1:
				warn("nothing removed: this store has no record of " + what + "; a key goes after --request or --key")
			default:
				warn("nothing removed: this store has no record of " + what)
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&f.request, "request", "", "forget the HTTP request whose refusal shows this `requestKey`")
	cmd.Flags().StringVar(&f.key, "key", "", "forget this `key` of package once")
	cmd.Flags().StringVar(&f.scope, "scope", "", "the `name` that the program gives to once.Scope")
	cmd.Flags().StringVar(&f.responses, "responses", "", "the `URL` of the store that keeps the responses (default the lock's store)")
	return cmd
}

func (f *forgetFlags) check(cmd *cobra.Command, args []string) error {
	given, targets := cmd.Flags().Changed, len(args)
	for _, flag := range []string{"request", "key"} {
		if given(flag) {
			targets++
		}
	}
	switch {
	case targets != 1:
		return errors.New("give one of a job's name, --request KEY and --key KEY")
	case given("scope") && !given("key"):
		return errors.New("--scope goes only with --key; a requestKey has the proxy's scope in it")
	case given("responses") && len(args) > 0:
		return errors.New("--responses does not go with a job's name, whose record is in the lock's store")
	case given("responses") && f.responses == "", len(args) > 0 && args[0] == "":
		return errors.New("an argument is empty, as from a variable that is not set")
	}
	return refuseHandles(args)
}

func forgetJob(ctx context.Context, locker *baton.Locker, name string) (found bool, _ error) {
	job, err := openJob(locker, name, 0)
	if err != nil {
		return false, err
	}
	record, err := job.Read(ctx)
	if err != nil && !errors.Is(err, driver.ErrRefused) { // a damaged record is one to remove
		return false, err
	}
	return err != nil || record.Undated || record.Last != lastrun.Run{}, job.Forget(ctx)
}

func (f *forgetFlags) forgetKey(cmd *cobra.Command, locker *baton.Locker) (what string, found bool, _ error) {
	responses, closeStore, err := openResponses(cmd.Context(), locker, f.responses)
	if err != nil {
		return "", false, err
	}
	defer closeStore()
	store := &forgetWatcher{Responses: responses}
	if cmd.Flags().Changed("request") {
		guard, err := idempotent.New(locker, idempotent.Anonymous, idempotent.Responses(store))
		if err == nil {
			err = guard.Forget(cmd.Context(), f.request)
		}
		return "the request", store.found, err
	}
	guard, err := once.New(locker, once.Scope(f.scope), once.Responses(store))
	if err == nil {
		err = guard.Forget(cmd.Context(), f.key)
	}
	return fmt.Sprintf("the key in scope %q", f.scope), store.found, err
}

// A forgetWatcher notes whether anything was there to remove, so that a wrong key or
// store does not pass for a success.
type forgetWatcher struct {
	driver.Responses
	found bool
}

func (w *forgetWatcher) ForgetResponse(ctx context.Context, key string) error {
	value, err := w.LoadResponse(ctx, key)
	w.found = w.found || value != nil || err != nil                // a store that is full fails the look, and can still remove
	return w.Responses.(driver.Forgetter).ForgetResponse(ctx, key) // each of baton's stores is one
}
