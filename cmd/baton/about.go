package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print baton's version",
		Example: "  baton version",
		Args:    cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "baton version", cmd.Root().Version)
			return err
		}),
	}
}

// newMan is for packaging.
func newMan() *cobra.Command {
	return &cobra.Command{
		Use:    "man FOLDER",
		Short:  "Write the man pages into a folder",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.DisableAutoGenTag = true
			for _, c := range append(root.Commands(), root) {
				describeFlags(c)
			}
			return doc.GenManTree(root, &doc.GenManHeader{Source: "baton " + root.Version}, args[0])
		},
	}
}

// describeFlags lists a command's flags as --help does. Cobra's man pages would show
// "--wait=0" for one whose default is no limit, and in fact 0 means not to wait.
func describeFlags(c *cobra.Command) {
	c.InitDefaultHelpFlag()
	c.Long = cmp.Or(c.Long, c.Short) + "\n\n# OPTIONS\n```\n" + c.LocalFlags().FlagUsagesWrapped(72) + c.InheritedFlags().FlagUsagesWrapped(72) + "```"
	c.LocalFlags().VisitAll(func(f *pflag.Flag) { f.Hidden = true })
}
