package drivertest

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
)

// carrying prepares a try with a mark of its own.
func (cl *client) carrying() *claim {
	c := cl.claim(long).try()
	c.Cargo = &driver.Cargo{ResultKey: cl.s.name, MarkKey: cl.s.name + ":mark", Mark: []byte("\x00\xff'" + c.ID), Keep: long}
	return c
}

func (c *claim) found(want driver.Found) *claim {
	c.by.s.Helper()
	var got driver.Found
	if c.status.Found != nil {
		got = *c.status.Found
	}
	if got.Size != want.Size || !bytes.Equal(got.Result, want.Result) || !bytes.Equal(got.Mark, want.Mark) || want.Size+len(want.Mark) == 0 && c.status.Found != nil {
		c.by.s.Errorf("the cargo found %d bytes %.20q and the mark %q, want %d bytes %.20q and %q", got.Size, got.Result, got.Mark, want.Size, want.Result, want.Mark)
	}
	return c
}

// unload releases the claim with a result, or with none.
func (c *claim) unload(result []byte, want error) {
	c.by.s.Helper()
	cargo := *c.Cargo
	cargo.Result = result
	if err := c.by.Release(c.by.s.ctx(), driver.Release{Name: c.Name, ID: c.ID, Strict: true, Cargo: &cargo}); !errors.Is(err, want) {
		c.by.s.Errorf("a release with cargo gave %v, want %v", err, want)
	}
}

func (cl *client) values() responses {
	return responses{T: cl.s.T, store: cl.Driver.(driver.Responses)}
}

func cargoMarksAndStores(s *suite) {
	a, b := s.client(), s.client()
	failed := a.carrying().enqueue(driver.Holding).found(driver.Found{})
	failed.enqueue(driver.Holding).found(driver.Found{})
	b.carrying().enqueue(driver.Busy).found(driver.Found{})
	b.values().expect(failed.Cargo.MarkKey, failed.Cargo.Mark)
	failed.unload(nil, nil)
	b.values().expect(failed.Cargo.MarkKey, nil)

	plain := b.claim(long).enqueue(driver.Holding)
	a.carrying().enqueue(driver.Busy).found(driver.Found{})
	b.values().expect(failed.Cargo.MarkKey, nil)
	plain.release(0)

	result := []byte("done \x00\xff'\\")
	a.carrying().enqueue(driver.Holding).unload(result, nil)
	b.values().expect(failed.Cargo.ResultKey, result)
	b.carrying().enqueue(driver.Busy).found(driver.Found{Size: len(result), Result: result})
	b.values().expect(failed.Cargo.MarkKey, nil)
	b.expect(s.name)
	b.claim(long).enqueue(driver.Holding)
	a.carrying().enqueue(driver.Busy).found(driver.Found{Size: len(result), Result: result})
}

func cargoLeavesOtherMarks(s *suite) {
	a := s.client()
	first := a.carrying().enqueue(driver.Holding)
	first.release(0)
	a.carrying().enqueue(driver.Holding).found(driver.Found{Mark: first.Cargo.Mark}).unload(nil, nil)
	a.carrying().enqueue(driver.Holding).found(driver.Found{Mark: first.Cargo.Mark}).unload([]byte("done"), nil)
	a.values().expect(first.Cargo.MarkKey, nil)
}

func cargoOutlivesItsClaim(s *suite) {
	a := s.client()
	lost := a.carrying()
	lost.Cargo.Keep = 3 * short
	lost.enqueue(driver.Holding).release(0)
	saved := time.Now()
	lost.unload([]byte("first"), driver.ErrGone)
	lost.unload([]byte("second"), driver.ErrGone)
	for {
		next := a.carrying()
		if next.Cargo.Keep = short; next.enqueue(driver.Busy, driver.Holding).status.State == driver.Holding {
			next.found(driver.Found{}).release(0)
			break
		}
		if next.found(driver.Found{Size: 5, Result: []byte("first")}); time.Since(saved) > limit {
			s.Fatal("the result never expired")
		}
		time.Sleep(50 * time.Millisecond)
	}
	if lived := time.Since(saved); lived < lost.Cargo.Keep-time.Millisecond {
		s.Errorf("the result was kept for only %v", lived)
	}
	time.Sleep(2 * short) // the mark expires too, and both make room
	a.carrying().enqueue(driver.Holding).found(driver.Found{}).unload([]byte("third"), nil)
	a.values().expect(lost.Cargo.ResultKey, []byte("third"))
}

func cargoKeepsLargeResultsOut(s *suite) {
	a, most := s.client(), bytes.Repeat([]byte{0xfe}, driver.MaxCargo)
	a.carrying().enqueue(driver.Holding).unload(most, nil)
	a.carrying().enqueue(driver.Busy).found(driver.Found{Size: len(most), Result: most})
	s.name += "large"
	a.values().save(s.name, append(most, 1), long)
	a.carrying().enqueue(driver.Busy).found(driver.Found{Size: len(most) + 1})
}

// racingCargo has calls about one key meet in a request, and in the store.
func racingCargo(s *suite) {
	clients := []*client{s.client(), s.client()}
	var runs [16]atomic.Int32
	var wg sync.WaitGroup
	for n := range 8 * len(runs) {
		cl, key := clients[n%2], n/8
		c := cl.carrying()
		c.Name = fmt.Sprint(s.name, "-", key)
		c.Cargo.ResultKey, c.Cargo.MarkKey = c.Name, c.Name+":mark"
		wg.Go(func() {
			for ctx := s.ctx(); ; c.ID = newID() {
				st, err := cl.Enqueue(ctx, c.Claim)
				switch c.status = st; {
				case err != nil:
					s.Errorf("Enqueue: %v", err)
				case st.State == driver.Holding:
					runs[key].Add(1)
					c.found(driver.Found{}).unload([]byte(c.Name), nil)
				case st.Found != nil:
					c.found(driver.Found{Size: len(c.Name), Result: []byte(c.Name)})
				default:
					continue
				}
				return
			}
		})
	}
	wg.Wait()
	for key := range runs {
		if got := runs[key].Load(); got != 1 {
			s.Errorf("key %d ran %d times", key, got)
		}
	}
	if left := clients[0].list(driver.Query{Prefix: s.name}); len(left) > 0 {
		s.Errorf("claims are left: %+v", left)
	}
}
