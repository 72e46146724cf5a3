// Package memstore keeps locks in the memory of one process, for tests.
//
// The URL memory:// opens a fresh store each time. For Lockers that compete,
// give one [New] to each of them. The store starts no goroutine, works under
// testing/synctest, and lets a test force a loss or an outage at once.
package memstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/queue"
)

func init() {
	driver.Register("memory", func(_ context.Context, u *url.URL) (driver.Driver, error) {
		if u.Host != "" || u.Path != "" || u.RawQuery != "" {
			return nil, fmt.Errorf("%w store URL: memory:// takes no host, path or parameter", driver.ErrInvalid)
		}
		return New(), nil
	})
}

var errOutage = errors.New("memstore: forced outage")

// A Store is a [driver.Driver] that any number of Lockers can share.
type Store struct {
	mu        sync.Mutex
	queues    map[string][]*claim
	responses map[string]response
	token     int64
	outage    bool
	credit    int      // calls since the last sweep
	notices   []func() // sent once mu is free
}

type claim struct {
	driver.Entry
	notify func(driver.Notice)
}

// New returns an empty store.
func New() *Store {
	return &Store{queues: map[string][]*claim{}, responses: map[string]response{}}
}

// Lose takes the lock from whoever holds the name. When it returns, their
// contexts have ended with baton.ErrLost.
func (s *Store) Lose(name string) {
	s.mu.Lock()
	defer s.unlock()
	for _, c := range s.queues[name] {
		if c.State == driver.Holding {
			c.Expires = time.Time{}
			s.tell(c, driver.Notice{State: driver.Gone})
		}
	}
	s.settle(name)
}

// SetOutage makes every request fail, or work again. Leases run on meanwhile.
func (s *Store) SetOutage(down bool) {
	s.mu.Lock()
	defer s.unlock()
	s.outage = down
}

// Features implements [driver.Driver].
func (s *Store) Features() driver.Features {
	return driver.Features{Fair: true, Shared: true, Counted: true, MinHold: true, StrictRelease: true, Revoke: true, GrantTime: true, Handles: true}
}

// Enqueue implements [driver.Driver].
func (s *Store) Enqueue(_ context.Context, c driver.Claim) (st driver.Status, err error) {
	err = s.serve(func() {
		if s.find(c.Name, c.ID) == nil {
			s.token++
			added := &claim{notify: c.Notify, Entry: driver.Entry{
				Name: c.Name, ID: c.ID, State: s.verdict(c), Mode: c.Mode, Limit: c.Limit,
				Token: s.token, Owner: c.Owner, Since: time.Now(), Expires: time.Now().Add(c.TTL),
			}}
			if c.Try && added.State != driver.Holding {
				st = driver.Status{State: driver.Busy, Holder: s.queues[c.Name][0].Owner}
				return
			}
			s.queues[c.Name] = append(s.queues[c.Name], added)
		}
		st = s.renew(c)
	})
	return st, err
}

// Renew implements [driver.Driver].
func (s *Store) Renew(_ context.Context, c driver.Claim) (st driver.Status, err error) {
	err = s.serve(func() { st = s.renew(c) })
	return st, err
}

// Release implements [driver.Driver].
func (s *Store) Release(_ context.Context, r driver.Release) error {
	var gone error
	err := s.serve(func() {
		c := s.find(r.Name, r.ID)
		if c == nil {
			if r.Strict {
				gone = driver.ErrGone
			}
			return
		}
		switch left := time.Until(c.Expires); {
		case r.Revoke && c.Released && left > r.After:
			r.After = 0
		case r.Revoke && c.Released:
			return
		case r.Revoke:
			r.After = min(r.After, left)
		}
		c.Released, c.Expires = true, time.Now().Add(r.After)
		s.settle(r.Name)
		q := s.queues[r.Name]
		if next := slices.IndexFunc(q, func(c *claim) bool { return c.State == driver.Waiting }); r.After > 0 && next >= 0 {
			s.tell(q[next], driver.Notice{})
		}
	})
	return cmp.Or(err, gone)
}

// List implements [driver.Driver].
func (s *Store) List(_ context.Context, q driver.Query) (entries []driver.Entry, err error) {
	err = s.serve(func() {
		for name := range s.queues {
			if name == q.Prefix || !q.Exact && strings.HasPrefix(name, q.Prefix) {
				s.settle(name)
				for _, c := range s.queues[name] {
					entries = append(entries, c.Entry)
				}
			}
		}
	})
	return entries, err
}

// Close does nothing, so that the store outlives the Lockers that share it.
func (s *Store) Close() error { return nil }

// serve runs one request.
func (s *Store) serve(request func()) error {
	s.mu.Lock()
	defer s.unlock()
	if s.outage {
		return errOutage
	}
	// One full sweep per so many calls costs each call O(1).
	if s.credit++; s.credit > 64+len(s.queues)/2+len(s.responses)/2 {
		s.credit = 0
		for name := range s.queues {
			s.settle(name)
		}
		s.sweepResponses()
	}
	request()
	return nil
}

func (s *Store) tell(c *claim, n driver.Notice) {
	notify := c.notify
	s.notices = append(s.notices, func() { notify(n) })
}

func (s *Store) unlock() {
	notices := s.notices
	s.notices = nil
	s.mu.Unlock()
	for _, send := range notices {
		send()
	}
}

// settle drops the lapsed claims of a name, and grants those that now hold.
func (s *Store) settle(name string) {
	now := time.Now()
	q := slices.DeleteFunc(s.queues[name], func(c *claim) bool { return !c.Expires.After(now) })
	if len(q) == 0 {
		delete(s.queues, name)
		return
	}
	s.queues[name] = q
	var walk queue.Walk
	for _, c := range q {
		if walk.Next(c.Mode, c.Limit) == driver.Holding && c.State != driver.Holding {
			c.State, c.Since = driver.Holding, now
			s.tell(c, driver.Notice{State: driver.Holding, Token: c.Token})
		}
	}
}

// find returns a live claim, or nil.
func (s *Store) find(name, id string) *claim {
	s.settle(name)
	for _, c := range s.queues[name] {
		if c.ID == id {
			return c
		}
	}
	return nil
}

// verdict says where c would stand at the end of its queue.
func (s *Store) verdict(c driver.Claim) driver.State {
	var walk queue.Walk
	for _, ahead := range s.queues[c.Name] {
		walk.Next(ahead.Mode, ahead.Limit)
	}
	return walk.Next(c.Mode, c.Limit)
}

func (s *Store) renew(request driver.Claim) driver.Status {
	c := s.find(request.Name, request.ID)
	if c == nil || c.Released {
		return driver.Status{State: driver.Gone}
	}
	now := time.Now()
	c.Expires, c.notify = now.Add(max(request.TTL, request.Keep)), request.Notify
	st := driver.Status{State: c.State, Token: c.Token, Lease: request.TTL}
	if c.State == driver.Waiting {
		q := s.queues[c.Name]
		first := slices.MinFunc(q, func(a, b *claim) int { return a.Expires.Compare(b.Expires) })
		st.Holder, st.Recheck = q[0].Owner, max(first.Expires.Sub(now), 1)
		st.Ahead = q[slices.Index(q, c)-1].ID
	}
	return st
}
