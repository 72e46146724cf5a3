package main

import (
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/baton/baton"
)

func TestALongGraceShrinksOnlyWhileTheLeaseIsProvisional(t *testing.T) {
	var flags runFlags
	flags.defineRun(pflag.NewFlagSet("run", pflag.ContinueOnError))
	if err := flags.set.Parse([]string{"--grace", "60"}); err != nil {
		t.Fatal(err)
	}
	if err := flags.settle(); err != nil {
		t.Fatal(err)
	}
	d, until := newDeadline(flags.graceWithin), time.Now()
	for _, step := range []struct{ margin, want time.Duration }{
		{flags.margin(), time.Minute}, {3 * time.Second, 1500 * time.Millisecond}, {flags.margin(), time.Minute},
	} {
		until = until.Add(time.Minute)
		d.extend(baton.Event{Name: "x", Until: until, Margin: step.margin})
		if got := d.times().Grace; got != step.want {
			t.Errorf("with a margin of %v the grace is %v, want %v", step.margin, got, step.want)
		}
	}
}
