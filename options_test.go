package baton_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
)

func TestBadNamesAndOptionsAreRefusedBeforeAnyRequest(t *testing.T) {
	run(t, func(f *fixture) {
		for _, name := range []string{"", strings.Repeat("x", 513), "\xff"} {
			_, err := f.locker.Lock(f.ctx, name)
			f.is(err, driver.ErrInvalid)
			f.is(f.locker.Break(f.ctx, name), driver.ErrInvalid)
		}
		for cause, opts := range map[string][]baton.Option{
			"TTL(5ns)":          {baton.TTL(5)},
			"Wait(-1s)":         {baton.Wait(-time.Second)},
			"Limit(0)":          {baton.Limit(0)},
			"MaxHold(-1s)":      {baton.MaxHold(-time.Second)},
			"MinHold(-1s)":      {baton.MinHold(-time.Second)},
			"Margin(1s)":        {baton.Margin(time.Second), baton.TTL(3 * time.Second)},
			"Margin(0s)":        {baton.Margin(0)},
			"Owner":             {baton.Owner(strings.Repeat("x", 257))},
			"Observe(nil)":      {baton.Observe(nil)},
			"Shared with Limit": {baton.Shared(), baton.Limit(2)},
		} {
			_, err := f.locker.Lock(f.ctx, "a", opts...)
			if f.is(err, driver.ErrInvalid); !strings.Contains(err.Error(), cause) {
				f.Errorf("%v does not name %s", err, cause)
			}
		}
		for _, perCall := range []baton.Option{baton.Shared(), baton.Limit(2), baton.MinHold(time.Second)} {
			_, err := baton.New(f.store, perCall)
			f.is(err, driver.ErrInvalid)
		}
		if f.link.count("Enqueue") > 0 {
			f.Error("a claim was made")
		}
	})
}

type plain struct{ driver.Driver }

func (plain) Features() driver.Features { return driver.Features{} }

func TestMissingFeatureIsUnsupported(t *testing.T) {
	run(t, func(f *fixture) {
		locker := f.open(plain{f.store})
		for _, opt := range []baton.Option{baton.Shared(), baton.Limit(2), baton.MinHold(time.Second)} {
			_, err := locker.Lock(f.ctx, "a", opt)
			f.is(err, errors.ErrUnsupported)
		}
	})
}

func TestCallOptionsOverrideDefaultsForThatCallOnly(t *testing.T) {
	run(t, func(f *fixture) {
		f.hold(f.locker, "b", baton.Owner("call"), baton.TTL(time.Hour), baton.Limit(2))
		f.hold(f.locker, "a")
		now := time.Now()
		want := []baton.Claim{
			{Name: "a", State: "holding", Mode: "exclusive", Token: 2, Owner: "default", Since: now, Expires: now.Add(time.Minute)},
			{Name: "b", State: "holding", Mode: "counted", Limit: 2, Token: 1, Owner: "call", Since: now, Expires: now.Add(time.Hour)},
		}
		if got := f.queued(2); got[0] != want[0] || got[1] != want[1] {
			f.Errorf("got %+v\nwant %+v", got, want)
		}
	}, baton.Owner("default"), baton.TTL(time.Minute))
}

func TestBadURLNamesTheCauseAndNotThePassword(t *testing.T) {
	for url, cause := range map[string]string{
		"":                             "scheme",
		"localhost:6379":               "scheme",
		"redis://u:hunter2@localhost":  `import _ "github.com/baton/baton/store/redisstore"`,
		"mongo://u:hunter2@localhost":  `unknown scheme "mongo"`,
		"redis://u:hunter2/x@host":     "percent-encoded",
		"redis://u:2/hunter2@host":     "percent-encoded",
		"redis://u:2?hunter2@host":     "percent-encoded",
		"redis://u:hunter2%@localhost": "percent-encoded",
		"postgres:///u:hunter2@host":   "percent-encoded",
		"memory://?size=1":             "parameter",
	} {
		_, err := baton.Open(t.Context(), url)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Open(%q): %v", url, err)
		}
	}
	locker, err := baton.Open(t.Context(), " MEMORY:// \n")
	if err != nil || locker.Close() != nil {
		t.Errorf("case and spaces: %v", err)
	}
}
