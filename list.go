package baton

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/driver"
)

const listTimeout = 30 * time.Second

// A Claim is one place in the queue of a name. What a store cannot know, as
// about the claim of a client that is not baton, is left zero.
type Claim struct {
	Name    string    `json:"name"`
	State   string    `json:"state"` // "holding" or "waiting"
	Mode    string    `json:"mode"`  // "exclusive", "shared" or "counted"
	Limit   int       `json:"limit"` // zero unless counted
	Token   int64     `json:"token"`
	Owner   string    `json:"owner"`
	Since   time.Time `json:"since"`   // when it began to hold if the store records that, or else joined the queue
	Expires time.Time `json:"expires"` // when it lapses unless renewed; zero if unknown or never
}

// List returns the claims on the names that begin with prefix, sorted by name
// and then in queue order. It does not retry an outage.
func (l *Locker) List(ctx context.Context, prefix string) ([]Claim, error) {
	var entries []driver.Entry
	err := l.call(ctx, func(ctx context.Context) (err error) {
		entries, err = l.driver.List(ctx, driver.Query{Prefix: prefix})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("baton: list: %w", err)
	}
	claims := make([]Claim, len(entries))
	for i, e := range entries {
		claims[i] = Claim{
			Name: e.Name, State: e.State.String(), Mode: e.Mode.String(), Limit: e.Limit,
			Token: e.Token, Owner: e.Owner, Since: e.Since, Expires: e.Expires,
		}
	}
	slices.SortStableFunc(claims, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
	return claims, nil
}

// Break releases the claims that hold the name now, whoever made them. It is no
// error if there are none. It does not retry an outage, since a second look
// could find the successor.
//
// A broken holder learns of it at its next renewal, and may overlap its successor
// until then.
func (l *Locker) Break(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	err := l.call(ctx, func(ctx context.Context) error {
		entries, err := l.driver.List(ctx, driver.Query{Prefix: name, Exact: true})
		for _, e := range entries {
			if err = cmp.Or(err, ctx.Err()); err == nil && e.State == driver.Holding {
				// A long deadline would pass to the renewals that share the request.
				err = l.driver.Release(l.deadlines.forCall(l.defaults.ttl), driver.Release{Name: name, ID: e.ID})
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("baton: break %q: %w", name, err)
	}
	return nil
}

// call runs requests that belong to no claim. It returns when ctx ends, also if
// the driver does not.
func (l *Locker) call(ctx context.Context, requests func(context.Context) error) error {
	if l.closed() {
		return ErrClosed
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	bounded, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- requests(bounded) }()
	select {
	case err := <-done:
		if err != nil {
			return storeError(ctx, err)
		}
		return nil
	case <-bounded.Done():
		return storeError(ctx, errNoAnswer)
	case <-l.closing:
		return ErrClosed
	}
}
