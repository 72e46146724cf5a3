package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	iso8601 "github.com/sosodev/duration"
	"github.com/spf13/pflag"
	"github.com/xhit/go-str2duration/v2"
)

// A duration is a flag's value: "1m30s", "7d", "PT30S", or plain seconds.
type duration time.Duration

// durationVar defines a flag whose default is the value at p.
func durationVar(flags *pflag.FlagSet, p *time.Duration, name, shorthand, usage string) {
	flags.VarP((*duration)(p), name, shorthand, usage)
}

func (d *duration) Set(text string) error {
	parsed, err := parseDuration(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return errors.New("write a duration such as 1m30s, 7d or PT30S, or plain seconds; months and years have no fixed length")
	}
	if parsed < 0 {
		return errors.New("it must not be negative")
	}
	*d = duration(parsed)
	return nil
}

func parseDuration(text string) (time.Duration, error) {
	switch {
	case strings.Trim(text, "+-.0123456789") == "":
		text += "s"
	case strings.HasPrefix(text, "p"):
		period, err := iso8601.Parse(strings.ToUpper(text))
		if err != nil || period.Years != 0 || period.Months != 0 || strings.Trim(text, "pt") == "" {
			return 0, errors.New("not a fixed length of time")
		}
		// The library's own sum would overflow without an error.
		text = fmt.Sprintf("%.9fw%.9fd%.9fh%.9fm%.9fs", period.Weeks, period.Days, period.Hours, period.Minutes, period.Seconds)
	}
	return str2duration.ParseDuration(text)
}

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which the help leaves out as a default
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }
