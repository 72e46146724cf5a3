// Baton runs a command under a distributed lock, shows and breaks locks, checks
// a store, and guards an HTTP service against duplicate requests.
//
// See docs/cli.md, or run "baton --help".
package main

import (
	"errors"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker for a release.
var version string

func main() {
	cmd, err := newRoot().ExecuteC()
	if err != nil && !errors.As(err, new(*exitError)) {
		err = usagef("%s; see '%s --help'", hideURLs(err.Error()), cmd.CommandPath())
	}
	os.Exit(report(err))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "baton",
		Short: "A distributed lock: fair, fenced and renewed",
		Long: `Baton is a distributed lock: fair, fenced and renewed.

The store is --store, else $BATON_STORE, else "local": a SQLite file that covers
this user on this machine. Other stores are named by URL: sqlite, redis,
redis+sentinel, redis+cluster, redlock, postgres, mysql, zookeeper and etcd.`,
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
	root.AddCommand(
		newRun(),
		newLs(),
		newBreak(),
		newDoctor(),
		newProxy(),
	)
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
