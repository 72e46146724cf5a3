package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

const (
	listTimeout = 30 * time.Second
	// maxLists is how many lists are in flight for List, Holders and Break, and again
	// for Watch. That leaves the connections to the renewals.
	maxLists = 4
)

// whileNotNow is for the requests of callStore that do not retry an outage.
var whileNotNow = storekit.Retry{NotNow: listTimeout}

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

	Released bool `json:"released"` // it cannot be renewed: it stays only for its MinHold, or was broken
}

// List returns the claims on the names that begin with prefix, sorted by name
// and then in queue order. It does not retry an outage, but waits up to 30 seconds
// for a store that is throttling. A Locker makes four lists at a time.
func (l *Locker) List(ctx context.Context, prefix string) ([]Claim, error) {
	claims, err := callStore(ctx, l, func(ctx context.Context) ([]Claim, error) {
		entries, err := l.list(ctx, driver.Query{Prefix: prefix})
		return claimsOf(entries), err
	})
	if err != nil {
		return nil, fmt.Errorf("baton: list: %w", err)
	}
	slices.SortStableFunc(claims, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
	return claims, nil
}

// Holders returns the claims that hold the name now, in queue order. It reads
// no other name, and retries as [Locker.List] does.
func (l *Locker) Holders(ctx context.Context, name string) ([]Claim, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	claims, err := callStore(ctx, l, func(ctx context.Context) ([]Claim, error) {
		entries, err := l.list(ctx, holdersOf(name))
		return claimsOf(holding(entries)), err
	})
	if err != nil {
		return nil, fmt.Errorf("baton: holders of %q: %w", name, err)
	}
	return claims, nil
}

func (l *Locker) list(ctx context.Context, q driver.Query) (entries []driver.Entry, err error) {
	select {
	case l.lists <- struct{}{}:
		defer func() { <-l.lists }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l.closed() {
		return nil, ErrClosed
	}
	err = whileNotNow.Do(ctx, func() (err error) {
		entries, err = l.driver.List(ctx, q)
		return err
	})
	return entries, err
}

func holdersOf(name string) driver.Query {
	return driver.Query{Prefix: name, Exact: true, Holders: true}
}

func holding(entries []driver.Entry) []driver.Entry {
	return slices.DeleteFunc(entries, func(e driver.Entry) bool { return e.State != driver.Holding })
}

func claimsOf(entries []driver.Entry) []Claim {
	claims := make([]Claim, len(entries))
	for i, e := range entries {
		claims[i] = Claim{
			Name: e.Name, State: e.State.String(), Mode: e.Mode.String(), Limit: e.Limit,
			Token: e.Token, Owner: e.Owner, Since: e.Since, Expires: e.Expires, Released: e.Released,
		}
	}
	return claims
}

// callStore runs requests that no waiter or timer drives. It returns when ctx
// ends, also if the driver does not.
func callStore[T any](ctx context.Context, l *Locker, requests func(context.Context) (T, error)) (T, error) {
	var none T
	if l.closed() {
		return none, ErrClosed
	}
	if ctx.Err() != nil {
		return none, contextError(ctx)
	}
	bounded, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	switch result, err := storekit.Await(bounded, l.closing, func() (T, error) { return requests(bounded) }); {
	case err == nil:
		return result, nil
	case errors.Is(err, storekit.ErrNoAnswer) && l.closed(), errors.Is(err, ErrClosed):
		return none, ErrClosed
	default:
		return none, storeError(ctx, err)
	}
}
