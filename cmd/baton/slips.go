package main

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A slip is a command line that would work, but on another lock than was meant, or
// on none that excludes anybody. This file refuses them.

// A watchedValue is the value of a flag that is not a list. The parser keeps the last
// one that it is given.
type watchedValue struct {
	pflag.Value
	kind            string // what the help calls it
	given, conflict bool
}

func (v *watchedValue) Set(text string) error {
	if text == "--" { // what follows a variable that is unset and not quoted
		return fmt.Errorf("the %s is missing", v.kind)
	}
	before := v.String()
	err := v.Value.Set(text)
	v.conflict, v.given = v.conflict || v.given && v.String() != before, true
	return err
}

// refuseFlagSlips checks the flags of every subcommand before it runs. Its errors
// quote no value, which may be a secret.
func refuseFlagSlips(root *cobra.Command) {
	watch := func(f *pflag.Flag) {
		if _, list := f.Value.(pflag.SliceValue); !list {
			kind, _ := pflag.UnquoteUsage(f)
			f.Value = &watchedValue{Value: f.Value, kind: kind}
		}
	}
	root.PersistentFlags().VisitAll(watch)
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(watch)
	}
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		cmd.Flags().Visit(func(f *pflag.Flag) {
			switch v, watched := f.Value.(*watchedValue); {
			case !watched:
			case v.conflict && v.Type() != "duration": // a script may override the times that its wrapper gives
				err = fmt.Errorf("--%s is given twice, with different values", f.Name)
			case isFlag(cmd.Flags(), v.String()):
				err = fmt.Errorf("the value of --%s is missing: %s follows it", f.Name, v.String())
			}
		})
		return err
	}
}

func isFlag(flags *pflag.FlagSet, arg string) bool {
	if long, ok := strings.CutPrefix(arg, "--"); ok {
		return flags.Lookup(long) != nil
	}
	return len(arg) == 2 && arg[0] == '-' && flags.ShorthandLookup(arg[1:]) != nil
}

// refuseStrayCharacters catches what an env file leaves on a value. what says
// which value it is.
func refuseStrayCharacters(what, name string) error {
	invisible := func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }
	var fault string
	switch {
	case strings.ContainsFunc(name, unicode.IsControl):
		fault = "has a control character, as from a file with Windows line ends"
	case strings.TrimFunc(name, invisible) != name:
		fault = "begins or ends with white space"
	case regexp.MustCompile(`^("[^"]*"|'[^']*')$`).MatchString(name):
		fault = "is wrapped in quotes, as from an env file"
	default:
		return nil
	}
	return usagef("%s %q %s, so it would not exclude those who use the clean name", what, name, fault)
}

// refuseHandles catches a forgotten --held. The step would otherwise run under
// a lock of its own, whether or not the pipeline's hold is still there.
func refuseHandles(names []string) error {
	const handleStart = "baton1_eyJuIjoi"
	for _, name := range names {
		if strings.HasPrefix(strings.TrimSpace(name), handleStart) {
			return errors.New("a handle is given in place of a lock name; it goes with run --held, renew and release")
		}
	}
	return nil
}

// refuseCommandAsNames catches a forgotten "--" before a command that has one of its
// own, as in "baton run migrate kubectl exec db-0 -- sh". The tail would run here.
func refuseCommandAsNames(names []string) error {
	if len(names) < 3 || names[0] == names[1] {
		return nil
	}
	if _, err := exec.LookPath(names[1]); err != nil && !errors.Is(err, exec.ErrDot) {
		return nil
	}
	return fmt.Errorf(`the second name, %[2]s, is a program: to run it, write "baton run %[1]s -- %[2]s ..."; `+
		`to lock all %[3]d names, give the first one twice, as in "baton run %[1]s %[1]s %[2]s ..."`, names[0], names[1], len(names))
}
