package sqltest

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/testserver"
)

// BothHosts returns a URL that lists the primary, then its standby, and no
// preference between them.
func BothHosts(p *testserver.Pair) string {
	return Edit(p.At(p.Primary()).URL(), func(u *url.URL) { u.Host = p.Primary().Addr + "," + p.Standby().Addr })
}

// FollowsThePrimary promotes the standby after a fault. One renewal, sent before
// the promotion, must find the new primary by itself.
func FollowsThePrimary(t *testing.T, p *testserver.Pair, fault func(*testserver.Process)) {
	open := ByURL(BothHosts(p))
	a, b := open(t), open(t)
	holder := Enqueue(t, a, t.Name(), time.Hour, driver.Holding)
	waiter := Enqueue(t, b, t.Name(), time.Hour, driver.Waiting)
	holder.Held = true

	fault(p.Primary())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	renewed := make(chan error, 1)
	go func() {
		for { // a server that is dead fails requests at once
			st, err := a.Renew(ctx, holder.Claim)
			if err == nil && (st.State != driver.Holding || st.Token != holder.Token) {
				err = errors.New("the hold is gone")
			} else if err != nil && ctx.Err() == nil && !errors.Is(err, driver.ErrRefused) {
				time.Sleep(20 * time.Millisecond)
				continue
			}
			renewed <- err
			return
		}
	}()
	p.Promote(t)
	if err := <-renewed; err != nil {
		t.Fatal(err)
	}
	if last := Enqueue(t, open(t), t.Name(), time.Hour, driver.Waiting); last.Token <= waiter.Token {
		t.Errorf("token %d came after %d", last.Token, waiter.Token)
	}
	holder.Release(t, a)
	waiter.AwaitTurn(t, b)
}

// DeposedPrimaryGrantsNothing promotes the standby and leaves the old primary
// running, where the holder's claim is then removed. deposed is called first.
func DeposedPrimaryGrantsNothing(t *testing.T, p *testserver.Pair, deposed func(old *testserver.Store)) {
	old := p.At(p.Primary())
	both := ByURL(BothHosts(p))
	a, b, breaker := both(t), ByURL(old.URL())(t), ByURL(old.URL())(t)
	Enqueue(t, breaker, t.Name(), time.Hour, driver.Holding).Release(t, breaker) // or it would get no further than the mark
	holder := Enqueue(t, a, t.Name(), time.Hour, driver.Holding)
	waiter := Enqueue(t, b, t.Name(), time.Hour, driver.Waiting)
	before := old.Size(t)
	p.Promote(t)
	deposed(old)

	stillHolds := func(d driver.Driver) {
		t.Helper()
		if st, err := d.Renew(t.Context(), holder.Claim); err != nil || st.State != driver.Holding {
			t.Errorf("the holder's renewal gave %v, %v; want it to hold on the new primary", st.State, err)
		}
	}
	stillHolds(a)

	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		t.Cleanup(cancel)
		return ctx
	}
	testserver.Eventually(t, "the old primary shows the claim removed", func() bool {
		// Strict, since a later round may find the claim removed by an earlier one.
		if breaker.Release(soon(), driver.Release{Name: holder.Name, ID: holder.ID, Strict: true}) == nil {
			t.Error("the old primary confirmed a release")
		}
		return old.Size(t) < before
	})
	if n := waiter.nextNotice(t); n != (driver.Notice{}) {
		t.Errorf("the waiter got %+v from the old primary, want a hint", n)
	}
	if st, err := b.Renew(soon(), waiter.Claim); err == nil {
		t.Errorf("the old primary answered %v", st.State)
	}
	stillHolds(a)
	stillHolds(both(t))
}

// CancelledCommitGrantsNothing hangs the standby under a new claim. cancel ends
// the commit's wait, and reports whether there was one.
func CancelledCommitGrantsNothing(t *testing.T, p *testserver.Pair, d driver.Driver, cancel func() bool) {
	Enqueue(t, d, t.Name(), time.Hour, driver.Holding).Release(t, d)
	p.Standby().Pause()
	defer p.Standby().Resume()
	result := make(chan error, 1)
	go func() {
		_, err := d.Enqueue(t.Context(), NewClaim(t.Name(), time.Hour).Claim)
		result <- err
	}()
	testserver.Eventually(t, "the commit waits, and is cancelled", cancel)
	if err := <-result; err == nil || errors.Is(err, driver.ErrRefused) {
		t.Errorf("got %v, want an error that is worth a retry", err)
	}
}

// CancelledCommitConfirmsNoResult hangs the standby under a release with a result. Its repeat
// finds the result on the primary, and must still wait for the standby.
func CancelledCommitConfirmsNoResult(t *testing.T, p *testserver.Pair, d driver.Driver, cancel func() bool) {
	c := Carrying(t.Name())
	try(t, d, c, driver.Holding, nil)
	p.Standby().Pause()
	defer p.Standby().Resume()
	for range 2 {
		result := make(chan error, 1)
		go func() { result <- unload(t, d, c, []byte("done")) }()
		testserver.Eventually(t, "the commit waits, and is cancelled", cancel)
		if err := <-result; err == nil || errors.Is(err, driver.ErrRefused) {
			t.Errorf("got %v, want an error that is worth a retry", err)
		}
	}
}

// ReplicaIsNamed checks a URL that names only a read-only replica.
func ReplicaIsNamed(t *testing.T, url string) {
	Fails(t, url, driver.ErrRefused, "read-only")
	d := ByURL(url)(t)
	if _, err := d.List(t.Context(), driver.Query{}); err != nil {
		t.Errorf("a replica cannot list: %v", err)
	}
	Warns(t, d, "primary", "read-only")
}

// Warns checks that Examine finds a risk, whose detail mentions the text.
func Warns(t *testing.T, d driver.Driver, check, mention string) {
	t.Helper()
	findings := d.(driver.Examiner).Examine(t.Context())
	for _, f := range findings {
		if f.Check == check && f.Verdict == driver.Risk && f.Fix != "" && strings.Contains(f.Detail, mention) {
			return
		}
	}
	t.Errorf("no risk %q mentions %q in %+v", check, mention, findings)
}
