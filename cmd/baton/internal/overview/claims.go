// Package overview reads a store's claims for people and for Prometheus: who holds,
// who waits, which pipelines run a step, and who may be deadlocked.
package overview

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/internal/storekit"
)

const listTimeout = 30 * time.Second

// A Claim is a [baton.Claim] and what the command knows about it.
type Claim struct {
	baton.Claim
	Handle bool     `json:"handle"`          // "baton acquire" took it, or a step runs under it
	Steps  []string `json:"steps,omitempty"` // the processes that run a step under it

	id string
}

// Waits reports whether the claim is still in line.
func (c Claim) Waits() bool { return c.State == driver.Waiting.String() }

// A key tells one claim in one state from every other.
type key struct{ name, id, state string }

func (c Claim) key() key { return key{c.Name, c.id, c.State} }

// List returns the claims on the names that begin with prefix, by name and then in queue order.
func List(ctx context.Context, d driver.Driver, prefix string) ([]Claim, error) {
	return read(ctx, d, driver.Query{Prefix: prefix})
}

// Queue returns the claims on one name, and scans no others.
func Queue(ctx context.Context, d driver.Driver, name string) ([]Claim, error) {
	queries := []driver.Query{{Prefix: name, Exact: true}}
	if d.Features().Handles && ShowsSteps(name) {
		queries = append(queries, driver.Query{Prefix: name + stepSuffix, Exact: true})
	}
	return read(ctx, d, queries...)
}

func read(ctx context.Context, d driver.Driver, queries ...driver.Query) ([]Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	claims, tag := []Claim{}, hex.EncodeToString([]byte(holds.HandleTag))
	for _, q := range queries {
		entries, err := storekit.Await(ctx, nil, func() ([]driver.Entry, error) { return d.List(ctx, q) })
		if err != nil {
			return nil, fmt.Errorf("list: %w", storekit.GiveUp(err))
		}
		for _, e := range entries {
			claims = append(claims, Claim{id: e.ID, Handle: strings.HasSuffix(e.ID, tag), Claim: baton.Claim{
				Name: e.Name, State: e.State.String(), Mode: e.Mode.String(), Limit: e.Limit,
				Token: e.Token, Owner: e.Owner, Since: e.Since, Expires: e.Expires, Released: e.Released,
			}})
		}
	}
	slices.SortStableFunc(claims, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
	return foldSteps(claims), nil
}

// A Lock is the claims on one name, each in queue order.
type Lock struct {
	Name    string  `json:"name"`
	Holders []Claim `json:"holders"`
	Waiters []Claim `json:"waiters"`
}

// Locks groups the claims that [List] returned. The longest queues come first, and then
// the oldest holds.
func Locks(claims []Claim) []Lock {
	locks := []Lock{}
	for i, c := range claims {
		if i == 0 || c.Name != claims[i-1].Name {
			locks = append(locks, Lock{c.Name, []Claim{}, []Claim{}})
		}
		if l := &locks[len(locks)-1]; c.Waits() {
			l.Waiters = append(l.Waiters, c)
		} else {
			l.Holders = append(l.Holders, c)
		}
	}
	slices.SortStableFunc(locks, func(a, b Lock) int {
		return cmp.Or(cmp.Compare(len(b.Waiters), len(a.Waiters)), OldestFirst(a.first(), b.first()))
	})
	return locks
}

func (l Lock) first() Claim {
	if len(l.Holders) == 0 { // between a release and the next grant
		return l.Waiters[0]
	}
	return l.Holders[0]
}

// OldestFirst orders claims by age. Those of unknown age come last, by token, which on
// etcd is the order of their making.
func OldestFirst(a, b Claim) int {
	if a.Since.IsZero() != b.Since.IsZero() {
		return b.Since.Compare(a.Since)
	}
	return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Token, b.Token))
}
