// Package sqltest holds the tests that the SQL stores share.
package sqltest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
)

// An Opener returns a new client of one store.
type Opener = func(t *testing.T) driver.Driver

// ByURL opens clients that are closed when their test ends.
func ByURL(url string) Opener {
	return func(t *testing.T) driver.Driver {
		t.Helper()
		d, err := driver.Open(t.Context(), url)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = d.Close() })
		return d
	}
}

// Conformance runs the suites for locks and for responses.
func Conformance(t *testing.T, open Opener) {
	drivertest.Run(t, open)
	drivertest.RunResponses(t, open(t).(driver.Responses))
}

// Parallel runs subtests side by side.
func Parallel(t *testing.T, tests map[string]func(*testing.T)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// A Claim is a driver.Claim that keeps its notices.
type Claim struct {
	driver.Claim
	Token   int64
	notices chan driver.Notice
}

// Enqueue adds an exclusive claim, which must then be in the wanted state.
func Enqueue(t *testing.T, d driver.Driver, name string, ttl time.Duration, want driver.State) *Claim {
	t.Helper()
	c := NewClaim(name, ttl)
	st, err := d.Enqueue(t.Context(), c.Claim)
	if err != nil || st.State != want {
		t.Fatalf("Enqueue on %q = %v, %v; want %v", name, st.State, err, want)
	}
	c.Token = st.Token
	return c
}

// NewClaim returns an exclusive claim that no store has seen.
func NewClaim(name string, ttl time.Duration) *Claim {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	c := &Claim{notices: make(chan driver.Notice, 100)}
	c.Claim = driver.Claim{Name: name, ID: hex.EncodeToString(id[:]), TTL: ttl, Notify: func(n driver.Notice) {
		select {
		case c.notices <- n:
		default:
		}
	}}
	return c
}

// Release removes the claim.
func (c *Claim) Release(t *testing.T, d driver.Driver) {
	t.Helper()
	if err := d.Release(t.Context(), driver.Release{Name: c.Name, ID: c.ID}); err != nil {
		t.Fatal(err)
	}
}

func (c *Claim) nextNotice(t *testing.T) (n driver.Notice) {
	t.Helper()
	select {
	case n = <-c.notices:
	case <-time.After(time.Minute):
		t.Fatal("the waiter was not woken")
	}
	return n
}

// AwaitGrant fails the test unless the claim's next notice grants the lock.
func (c *Claim) AwaitGrant(t *testing.T) {
	t.Helper()
	if n := c.nextNotice(t); n != (driver.Notice{State: driver.Holding, Token: c.Token}) {
		t.Fatalf("got notice %+v, want a grant of token %d", n, c.Token)
	}
}

// AwaitTurn returns once a notice has granted the lock, or a renewal after a hint.
func (c *Claim) AwaitTurn(t *testing.T, d driver.Driver) {
	t.Helper()
	for c.nextNotice(t).Token != c.Token {
		st, err := d.Renew(t.Context(), c.Claim)
		if err != nil || st.State == driver.Gone {
			t.Fatalf("Renew = %v, %v", st.State, err)
		}
		if st.State == driver.Holding {
			return
		}
	}
}

// Exec runs statements that must succeed.
func Exec(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

// Number runs a query for one number.
func Number(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	if err := db.QueryRowContext(t.Context(), query).Scan(&n); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return n
}

// Edit returns a changed URL.
func Edit(rawURL string, change func(*url.URL)) string {
	u, _ := url.Parse(rawURL)
	change(u)
	return u.String()
}

// As returns the URL for another user.
func As(rawURL, user, password string) string {
	return Edit(rawURL, func(u *url.URL) { u.User = url.UserPassword(user, password) })
}

// With returns the URL with more parameters.
func With(rawURL, parameters string) string {
	return Edit(rawURL, func(u *url.URL) { u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+parameters, "&") })
}

// Fails checks that opening the store, or else its first claim, gives an error
// of this class, which mentions the text and no password with "secret" in it.
func Fails(t *testing.T, rawURL string, class error, mention string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	d, err := driver.Open(ctx, rawURL)
	if err == nil {
		defer func() { _ = d.Close() }()
		_, err = d.Enqueue(ctx, NewClaim("refused", time.Second).Claim)
	}
	if !errors.Is(err, class) || !strings.Contains(err.Error(), mention) ||
		strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "\n") {
		t.Errorf("%s: got %q, want one line of class %q that mentions %q", rawURL, err, class, mention)
	}
}

// Finds checks the verdicts of Examine: these are risks, and all others are fine.
func Finds(t *testing.T, d driver.Driver, risks ...string) {
	t.Helper()
	var got []string
	for _, f := range d.(driver.Examiner).Examine(t.Context()) {
		if f.Verdict == driver.Risk && f.Fix != "" {
			got = append(got, f.Check)
		} else if f.Verdict != driver.OK || f.Detail == "" {
			t.Errorf("unexpected finding %+v", f)
		}
	}
	if strings.Join(got, ",") != strings.Join(risks, ",") {
		t.Errorf("the risks are %q, want %q", got, risks)
	}
}

// Published checks that a page shows the schema as it is.
func Published(t *testing.T, page, schema string) {
	text, err := os.ReadFile(page)
	if err != nil || !strings.Contains(string(text), schema) {
		t.Errorf("%s does not show the current schema (%v)", page, err)
	}
}
