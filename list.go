package baton

import (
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

	Released bool `json:"released"` // it was unlocked, and stays only for its MinHold
}

// List returns the claims on the names that begin with prefix, sorted by name
// and then in queue order. It does not retry an outage.
func (l *Locker) List(ctx context.Context, prefix string) ([]Claim, error) {
	claims, err := callStore(ctx, l, func(ctx context.Context) ([]Claim, error) {
		entries, err := l.driver.List(ctx, driver.Query{Prefix: prefix})
		return claimsOf(entries), err
	})
	if err != nil {
		return nil, fmt.Errorf("baton: list: %w", err)
	}
	slices.SortStableFunc(claims, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
	return claims, nil
}

// Holders returns the claims that hold the name now, in queue order. It reads
// no other name, and does not retry an outage.
func (l *Locker) Holders(ctx context.Context, name string) ([]Claim, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	claims, err := callStore(ctx, l, func(ctx context.Context) ([]Claim, error) { return l.holders(ctx, name) })
	if err != nil {
		return nil, fmt.Errorf("baton: holders of %q: %w", name, err)
	}
	return claims, nil
}

func (l *Locker) holders(ctx context.Context, name string) ([]Claim, error) {
	entries, err := l.holding(ctx, name)
	return claimsOf(entries), err
}

func (l *Locker) holding(ctx context.Context, name string) ([]driver.Entry, error) {
	entries, err := l.driver.List(ctx, driver.Query{Prefix: name, Exact: true, Holders: true})
	return slices.DeleteFunc(entries, func(e driver.Entry) bool { return e.State != driver.Holding }), err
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
	var none, result T
	if l.closed() {
		return none, ErrClosed
	}
	if ctx.Err() != nil {
		return none, contextError(ctx)
	}
	bounded, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = requests(bounded)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return none, storeError(ctx, err)
		}
		return result, nil
	case <-bounded.Done():
		return none, storeError(ctx, errNoAnswer)
	case <-l.closing:
		return none, ErrClosed
	}
}
