// Baton holds a distributed lock for a command, a pipeline or another program.
// It also shows and breaks locks, checks a store, and guards an HTTP service
// against duplicate requests.
//
// See docs/cli.md, or run "baton --help".
package main

import (
	"errors"
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/baton/baton/internal/storekit/password"
)

// version is set by the linker for a release.
var version string

func main() { reapOrphansDuring(execute) }

func execute() {
	cmd, err := newRoot().ExecuteC()
	if err != nil && !errors.As(err, new(*exitError)) {
		err = usagef("%s; see '%s --help'", hideURLs(err.Error()), cmd.CommandPath())
	}
	password.Stop()
	os.Exit(report(err))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "baton",
		Short: "A distributed lock: fair, fenced and renewed",
		Long: `Baton is a distributed lock: fair, fenced and renewed.

The store is --store or --store-file, else $BATON_STORE or $BATON_STORE_FILE,
else that of an enclosing run, else "local": a SQLite file that covers this user
on this machine. Other stores are named by URL: sqlite, redis, redis+sentinel,
redis+cluster, redlock, postgres, mysql, zookeeper, etcd, k8s and s3.`,
		Example: `  baton run deploy -- ./deploy.sh
  export BATON_STORE=redis://localhost:6379
  baton doctor
  baton ls`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		// Suggestions would turn an error into several lines.
		DisableSuggestions: true,
	}
	root.PersistentFlags().String("store", "", "the store's `URL`, or \"local\" (default $BATON_STORE, else local)")
	root.PersistentFlags().String("store-file", "", "read the store's URL from this `file` (default $BATON_STORE_FILE)")
	root.PersistentFlags().String("password-command", "", "get the store's password from this shell `command` (default $BATON_PASSWORD_COMMAND)")
	root.AddCommand(
		newRun(),
		newHoldCommand(),
		newAcquire(),
		newRenew(),
		newRelease(),
		newStatus(),
		newLs(),
		newWatch(),
		newBreak(),
		newForget(),
		newDoctor(),
		newMetrics(),
		newProxy(),
		newServe(),
		newVersion(),
		newMan(),
	)
	root.SetFlagErrorFunc(plainNumberError)
	refuseFlagSlips(root)
	hideHelpTopics(root)
	return root
}

// plainNumberError keeps the names of Go's functions out of the error for a bad number.
func plainNumberError(_ *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*strconv.NumError](err); ok && bad.Func == "ParseInt" && errors.Is(bad, strconv.ErrSyntax) {
		return errors.New(strings.Replace(err.Error(), bad.Error(), "it must be a whole number", 1))
	}
	return err
}

// hideHelpTopics keeps "baton help" from repeating a password in a topic that it
// does not know.
func hideHelpTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	show := help.Run
	help.Run = func(cmd *cobra.Command, topics []string) {
		for i, topic := range topics {
			topics[i] = hideURLs(topic)
		}
		show(cmd, topics)
	}
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
