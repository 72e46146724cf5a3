package baton

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/internal/storekit"
)

const (
	maxOwner    = 256
	minTTL      = 10 * time.Millisecond
	maxDuration = 366 * 24 * time.Hour

	forever time.Duration = math.MaxInt64
)

// An Option changes how a lock is taken. Options given to [Open] or [New] are
// the defaults for every call, and those given to a call override them.
type Option func(*settings)

type settings struct {
	ttl, wait        time.Duration
	maxHold, minHold time.Duration
	margin           time.Duration // zero: a fifth of the lease
	shared           bool
	standby          bool // a long wait is normal
	limit            int
	owner            string
	log              *slog.Logger
	observers        []func(context.Context, Event)
	trip             *holds.Trip // nil unless the claim has cargo
	forHandle        bool        // its claims' IDs end with holds.HandleTag
	err              error       // the first bad option
}

// TTL sets the lease: how long a dead client blocks others, and how long an outage
// a holder rides out. It is renewed every third of that, and at least every third
// of ten seconds, so it limits neither waiting nor holding. The default is 10
// seconds, the least 10 milliseconds and the most 366 days.
func TTL(d time.Duration) Option {
	return func(s *settings) { s.ttl = s.within("TTL", d, minTTL, maxDuration).Truncate(time.Millisecond) }
}

// Wait gives up with [ErrBusy] after d; Wait(0) is a try. By default a call
// waits until its context ends. However short d is, the store gets half a
// second for its first answer.
func Wait(d time.Duration) Option {
	return func(s *settings) {
		if s.wait = d; d < 0 {
			s.refuse("Wait(%v): it must not be negative", d)
		}
	}
}

// Shared takes a read lock, which holds beside other shared claims. It is for
// single calls, not for [Open] or [New].
func Shared() Option {
	return func(s *settings) { s.shared = true }
}

// Limit takes one of n places of a semaphore. It is for single calls, not for
// [Open] or [New]. Goroutines that have a holder's context take turns in its
// place, unless they use [Disown].
func Limit(n int) Option {
	return func(s *settings) {
		if s.limit = n; n < 1 || n > math.MaxInt32 {
			s.refuse("Limit(%d): it must be from 1 to %d", n, math.MaxInt32)
		}
	}
}

// MaxHold makes the hold end with [ErrLost] d after the grant, so that a holder
// that hangs does not block others for good. Zero, the default, is no limit.
func MaxHold(d time.Duration) Option {
	return func(s *settings) { s.maxHold = s.within("MaxHold", d, 0, maxDuration) }
}

// MinHold leaves the name taken until d after the grant, even if the holder
// unlocks, exits or is killed. It keeps a job that fires on several hosts from
// running twice. It is for single calls, not for [Open] or [New].
func MinHold(d time.Duration) Option {
	return func(s *settings) { s.minHold = s.within("MinHold", d, 0, maxDuration) }
}

// Margin sets how long before its lease can end a cut-off holder is told: its
// time to stop. It must be below a third of the TTL, and is a fifth by default.
func Margin(d time.Duration) Option {
	return func(s *settings) { s.margin = s.within("Margin", d, time.Millisecond, maxDuration) }
}

// Owner labels claims for people, in [Locker.List] and in errors. It gives no
// rights. It is UTF-8 of up to 256 bytes, and host:pid by default.
func Owner(label string) Option {
	return func(s *settings) {
		if s.owner = label; len(label) > maxOwner || !utf8.ValidString(label) {
			s.refuse("Owner: it must be UTF-8 of at most %d bytes", maxOwner)
		}
	}
}

// Logger sets where losses, long waits and retries are logged. By default, or with
// nil, they are not.
func Logger(l *slog.Logger) Option {
	return func(s *settings) {
		if s.log = l; l == nil {
			s.log = slog.New(slog.DiscardHandler)
		}
	}
}

// Observe calls fn with each [Event] and the context of the call that asked for
// the lock. It adds to earlier observers. fn is called from several goroutines
// and must return quickly.
func Observe(fn func(context.Context, Event)) Option {
	return func(s *settings) {
		if fn == nil {
			s.refuse("Observe(nil)")
		}
		s.observers = append(slices.Clip(s.observers), fn)
	}
}

func (s *settings) within(option string, d, least, most time.Duration) time.Duration {
	if d < least || d > most {
		s.refuse("%s(%v): it must be from %v to %v", option, d, least, most)
	}
	return d
}

func (s *settings) refuse(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf("%w option %s", ErrInvalid, fmt.Sprintf(format, args...))
	}
}

// defaultSettings checks the options of a Locker.
func defaultSettings(opts []Option) (*settings, error) {
	host, _ := os.Hostname()
	base := &settings{ttl: 10 * time.Second, wait: forever, owner: fmt.Sprintf("%.60s:%d", host, os.Getpid())}
	Logger(nil)(base)
	s := base.with(opts)
	if s.mode() != driver.Exclusive || s.minHold > 0 {
		s.refuse("for a Locker: Shared, Limit and MinHold are for single calls")
	}
	if s.err != nil {
		return nil, fmt.Errorf("baton: %w", s.err)
	}
	return s, nil
}

// with returns the settings after opts; s itself never changes.
func (s *settings) with(opts []Option) *settings {
	if len(opts) == 0 {
		return s
	}
	next := *s
	for _, opt := range opts {
		if opt != nil {
			opt(&next)
		}
	}
	if next.shared && next.limit > 0 {
		next.refuse("Shared with Limit: use one of them")
	}
	if next.margin*3 >= next.ttl {
		next.refuse("Margin(%v): it must be below a third of the TTL of %v", next.margin, next.ttl)
	}
	return &next
}

func (s *settings) mode() driver.Mode {
	switch {
	case s.shared:
		return driver.Shared
	case s.limit > 0:
		return driver.Counted
	}
	return driver.Exclusive
}

// check reports why a store with these features cannot serve the request.
func (s *settings) check(name string, f driver.Features) error {
	if err := checkName(name); err != nil {
		return err
	}
	err := s.err
	switch {
	case err != nil:
	case s.shared && !f.Shared:
		err = fmt.Errorf("%w: this store has no shared locks", errors.ErrUnsupported)
	case s.limit > 0 && !f.Counted:
		err = fmt.Errorf("%w: this store has no counted locks", errors.ErrUnsupported)
	case s.minHold > 0 && !f.MinHold:
		err = fmt.Errorf("%w: this store has no MinHold", errors.ErrUnsupported)
	default:
		return nil
	}
	return lockError(name, err)
}

func checkName(name string) error {
	if name == "" || len(name) > storekit.MaxName {
		return fmt.Errorf("baton: %w lock name: it has %d bytes, and must have 1 to %d", ErrInvalid, len(name), storekit.MaxName)
	}
	if !utf8.ValidString(name) {
		return fmt.Errorf("baton: %w lock name %q: it is not UTF-8", ErrInvalid, name)
	}
	return nil
}
