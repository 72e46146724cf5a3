package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// A duration is a flag's value: "1m30s", or plain seconds.
type duration time.Duration

// durationVar defines a flag whose default is the value at p.
func durationVar(flags *pflag.FlagSet, p *time.Duration, name, shorthand, usage string) {
	flags.VarP((*duration)(p), name, shorthand, usage)
}

func (d *duration) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if strings.Trim(text, "+-.0123456789") == "" {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("write a duration such as 1m30s, or plain seconds")
	}
	if parsed < 0 {
		return errors.New("it must not be negative")
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which the help leaves out as a default
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }
