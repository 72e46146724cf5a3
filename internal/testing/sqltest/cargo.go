package sqltest

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// Carrying returns a try with a mark of its own, whose result is kept under its name.
func Carrying(name string) *Claim {
	c := NewClaim(name, time.Hour)
	c.Try, c.Cargo = true, &driver.Cargo{ResultKey: name, MarkKey: name + ":mark", Mark: []byte(c.ID), Keep: time.Hour}
	return c
}

func try(t *testing.T, d driver.Driver, c *Claim, want driver.State, found *driver.Found) {
	t.Helper()
	if st, err := d.Enqueue(t.Context(), c.Claim); err != nil || st.State != want || !reflect.DeepEqual(st.Found, found) {
		t.Errorf("a try of %q gave %v, %.40v, %v; want %v, %.40v", c.Name, st.State, st.Found, err, want, found)
	}
}

func unload(t *testing.T, d driver.Driver, c *Claim, result []byte) error {
	cargo := *c.Cargo
	cargo.Result = result
	return d.Release(t.Context(), driver.Release{Name: c.Name, ID: c.ID, Cargo: &cargo})
}

// twice sends a call beside its own repeat.
func twice(call func()) {
	var wg sync.WaitGroup
	wg.Go(call)
	call()
	wg.Wait()
}

func cargoSharesBatches(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	var wg sync.WaitGroup
	for i := range 40 {
		name, result := fmt.Sprint("k", i), bytes.Repeat([]byte{byte(i), '\'', 0xff}, 1+i*i*i/12)
		wg.Go(func() {
			failed, c := Carrying(name), Carrying(name)
			twice(func() { try(t, d, failed, driver.Holding, nil) })
			wg.Go(func() {
				if other, err := d.(driver.Swapper).SwapResponse(t.Context(), name+":alias", nil, result[:3], time.Hour); other != nil || err != nil {
					t.Errorf("a swap gave %q, %v", other, err)
				}
			})
			var rival sync.WaitGroup
			rival.Go(func() { try(t, d, Carrying(name), driver.Busy, nil) })
			try(t, d, failed, driver.Holding, nil)
			rival.Wait()
			if err := unload(t, d, failed, nil); err != nil {
				t.Error(err)
			}
			try(t, d, c, driver.Holding, nil)
			twice(func() {
				if err := unload(t, d, c, result); err != nil {
					t.Error(err)
				}
			})
			twice(func() { try(t, d, Carrying(name), driver.Busy, &driver.Found{Size: len(result), Result: result}) })
		})
	}
	wg.Wait()
	if claims, values := s.Size(t), Number(t, testserver.DB(t, s), "SELECT count(*) FROM baton_responses"); claims != 0 || values != 80 {
		t.Errorf("%d claims and %d values are left, want only 40 results and 40 aliases", claims, values)
	}
}

func expiredValues(t *testing.T, s *testserver.Store) {
	d, db := ByURL(s.URL())(t), testserver.DB(t, s)
	expire := func() { Exec(t, db, "UPDATE baton_responses SET expires = 1") }
	killed, next, last := Carrying("k"), Carrying("k"), Carrying("k")
	try(t, d, killed, driver.Holding, nil)
	killed.Release(t, d)
	expire()
	try(t, d, next, driver.Holding, nil)
	next.Release(t, d)
	try(t, d, last, driver.Holding, &driver.Found{Mark: next.Cargo.Mark})
	for _, result := range []string{"old", "new"} {
		if err := unload(t, d, last, []byte(result)); err != nil {
			t.Fatal(err)
		}
		try(t, d, Carrying("k"), driver.Busy, &driver.Found{Size: 3, Result: []byte(result)})
		expire()
	}
	try(t, d, Carrying("k"), driver.Holding, nil)
}

func damagedMark(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	c := Carrying("k")
	if err := d.(driver.Responses).SaveResponse(t.Context(), c.Cargo.MarkKey, make([]byte, driver.MaxCargo+1), time.Hour); err != nil {
		t.Fatal(err)
	}
	try(t, d, c, driver.Holding, &driver.Found{Mark: []byte{}})
}

// withoutResponses has renewals share their batches with cargo that must fail.
func withoutResponses(t *testing.T, s *testserver.Store) {
	d := ByURL(s.URL())(t)
	Exec(t, testserver.DB(t, s), "DROP TABLE baton_responses")
	var holders []*Claim
	for i := range 20 {
		holders = append(holders, Enqueue(t, d, fmt.Sprint(i), time.Hour, driver.Holding))
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, holder := range holders {
		c := Carrying("k" + holder.Name)
		wg.Go(func() {
			if st, err := d.Renew(t.Context(), holder.Claim); err != nil || st.State != driver.Holding {
				t.Errorf("a renewal gave %v, %v", st.State, err)
			}
		})
		wg.Go(func() {
			_, tried := d.Enqueue(t.Context(), c.Claim)
			if stored := unload(t, d, c, []byte("done")); !errors.Is(tried, driver.ErrRefused) || !errors.Is(stored, driver.ErrRefused) {
				t.Errorf("cargo gave %v and %v, want refusals", tried, stored)
			}
		})
	}
}
