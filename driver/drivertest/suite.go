package drivertest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/driver"
)

const (
	short = time.Second      // a lease that a check waits out
	long  = 30 * time.Second // a lease that outlasts a check
	// limit tells a hang from a slow machine. It is below long, so that a long
	// lease that merely ran out does not pass for a release.
	limit = 20 * time.Second
)

// A suite is the state of one check.
type suite struct {
	*testing.T
	open func(*testing.T) driver.Driver
	has  driver.Features
	name string
}

type client struct {
	driver.Driver
	s     *suite
	close func() error
}

type claim struct {
	driver.Claim
	by      *client
	woken   chan struct{}
	granted atomic.Int64 // the token of a notice that granted it

	status driver.Status // the latest
	safe   time.Time     // it must not lapse before this
}

func newID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

func (s *suite) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	s.Cleanup(cancel)
	return ctx
}

func (s *suite) client() *client {
	d := s.open(s.T)
	c := &client{Driver: d, s: s, close: sync.OnceValue(d.Close)}
	s.Cleanup(func() {
		if err := c.close(); err != nil {
			s.Errorf("Close: %v", err)
		}
	})
	return c
}

// claim prepares an exclusive claim on the check's name.
func (cl *client) claim(ttl time.Duration) *claim {
	c := &claim{by: cl, woken: make(chan struct{}, 1)}
	id := newID()
	c.Claim = driver.Claim{Name: cl.s.name, ID: id, Owner: "owner " + id[:4], TTL: ttl, Notify: func(n driver.Notice) {
		if n.State == driver.Holding {
			c.granted.Store(n.Token)
		}
		select {
		case c.woken <- struct{}{}:
		default:
		}
	}}
	return c
}

func (c *claim) as(mode driver.Mode, limit int) *claim {
	c.Mode, c.Limit = mode, limit
	return c
}

func (c *claim) try() *claim {
	c.Try = true
	return c
}

// enqueue fails the test unless the claim is then in one of the states.
func (c *claim) enqueue(want ...driver.State) *claim {
	c.by.s.Helper()
	return c.ask("Enqueue", c.by.Enqueue, want)
}

func (c *claim) renew(want ...driver.State) *claim {
	c.by.s.Helper()
	return c.ask("Renew", c.by.Renew, want)
}

func (c *claim) ask(what string, call func(context.Context, driver.Claim) (driver.Status, error), want []driver.State) *claim {
	s := c.by.s
	s.Helper()
	sent := time.Now()
	st, err := call(s.ctx(), c.Claim)
	if err != nil || !slices.Contains(want, st.State) {
		s.Fatalf("%s of %s claim %s on %q = %v, %v; want %v", what, c.Mode, c.ID, c.Name, st.State, err, want)
	}
	if st.State == driver.Holding || st.State == driver.Waiting {
		if st.Token <= 0 || c.status.Token != 0 && st.Token != c.status.Token {
			s.Fatalf("%s gave token %d after %d", what, st.Token, c.status.Token)
		}
		if st.Lease <= 0 || st.Lease > c.TTL {
			s.Fatalf("%s gave a lease of %v for a TTL of %v", what, st.Lease, c.TTL)
		}
		c.safe = sent.Add(st.Lease)
	} else {
		st.Token = c.status.Token
	}
	c.status = st
	return c
}

func (c *claim) release(after time.Duration) {
	c.by.s.Helper()
	c.by.release(driver.Release{Name: c.Name, ID: c.ID, After: after})
}

func (cl *client) release(r driver.Release) {
	cl.s.Helper()
	if err := cl.Release(cl.s.ctx(), r); err != nil {
		cl.s.Fatalf("Release(%+v): %v", r, err)
	}
}

// await asks again only when told to, by a notice or by Recheck, until it holds.
func (c *claim) await() {
	s := c.by.s
	s.Helper()
	timeout := time.After(limit)
	for c.status.State == driver.Waiting {
		var recheck <-chan time.Time
		if c.status.Recheck > 0 {
			recheck = time.After(c.status.Recheck)
		}
		select {
		case <-c.woken:
		case <-recheck:
		case <-timeout:
			s.Fatalf("the waiter was not woken; its Recheck was %v", c.status.Recheck)
		}
		c.renew(driver.Waiting, driver.Holding)
	}
}

// takeOver tries until the name is free, which must not be before notBefore.
func (cl *client) takeOver(notBefore time.Time) *claim {
	cl.s.Helper()
	for timeout := time.Now().Add(limit); time.Now().Before(timeout); time.Sleep(20 * time.Millisecond) {
		if c := cl.claim(long).try().enqueue(driver.Holding, driver.Busy); c.status.State == driver.Holding {
			if early := time.Until(notBefore); early > 0 {
				cl.s.Fatalf("the name was free %v too early", early)
			}
			return c
		}
	}
	cl.s.Fatal("the name never became free")
	return nil
}

func (cl *client) list(q driver.Query) []driver.Entry {
	cl.s.Helper()
	entries, err := cl.List(cl.s.ctx(), q)
	if err != nil {
		cl.s.Fatalf("List(%+v): %v", q, err)
	}
	return entries
}

// expect fails the test unless the name's queue is exactly these claims.
func (cl *client) expect(name string, want ...*claim) []driver.Entry {
	cl.s.Helper()
	got := cl.list(driver.Query{Prefix: name, Exact: true})
	if !slices.EqualFunc(got, want, func(e driver.Entry, c *claim) bool {
		return e.Name == name && e.Token == c.status.Token && e.Owner == c.Owner && e.Mode == c.Mode && e.Limit == c.Limit
	}) {
		for _, c := range want {
			cl.s.Logf("want token %d, owner %q, %s, limit %d", c.status.Token, c.Owner, c.Mode, c.Limit)
		}
		cl.s.Fatalf("the queue of %q is %+v", name, got)
	}
	return got
}
