package drivertest

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
)

func enqueueIsSafeToRepeat(s *suite) {
	cl := s.client()
	holder := cl.claim(long).try().enqueue(driver.Holding).enqueue(driver.Holding)
	if !s.has.Fair {
		cl.expect(s.name, holder)
		return
	}
	waiter := cl.claim(long).enqueue(driver.Waiting).enqueue(driver.Waiting)
	cl.expect(s.name, holder, waiter)
	holder.release(0)
	waiter.enqueue(driver.Holding)
}

func tryLeavesNothingBehind(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	late := b.claim(long).try().enqueue(driver.Busy)
	if got := late.status.Holder; got != "" && got != holder.Owner {
		s.Errorf("Holder = %q, want %q", got, holder.Owner)
	}
	b.expect(s.name, holder)
	holder.release(0)
	late.renew(driver.Gone)
	b.expect(s.name)
}

func releaseGoesByID(s *suite) {
	a, b := s.client(), s.client()
	first := a.claim(long).enqueue(driver.Holding)
	b.claim(long).release(0)
	first.renew(driver.Holding).release(0)

	second := b.claim(long).enqueue(driver.Holding)
	first.release(0)
	first.renew(driver.Gone)
	a.expect(s.name, second.renew(driver.Holding))
}

func anyClientCanRelease(s *suite) {
	a, b := s.client(), s.client()
	holder := a.claim(long).enqueue(driver.Holding)
	entry := b.expect(s.name, holder)[0]
	b.release(driver.Release{Name: s.name, ID: entry.ID})
	holder.renew(driver.Gone)

	next := a.claim(long).enqueue(driver.Holding)
	b.release(driver.Release{Name: s.name, ID: entry.ID})
	next.renew(driver.Holding)
}

func tokensRise(s *suite) {
	clients := []*client{s.client(), s.client()}
	var last int64
	for i := range 20 {
		c := clients[i%2].claim(long).enqueue(driver.Holding)
		if c.status.Token <= last {
			s.Fatalf("token %d came after %d", c.status.Token, last)
		}
		last = c.status.Token
		c.release(0)
	}
}

var awkward = []string{
	"", "a", "a/b", "a/", "/a", "a//b", "A", "a ", "{x}", "{}", "}", "%", "%2F", "_", "*", "?", "[a]", `\`, "..", ".",
	"'", `"`, ":", "\x00", "a\x00", "\n", "订单", "🔒", "\u00e9", "e\u0301", "\U0010ffff",
}

// holdAwkwardNames holds names that begin with the check's own.
func holdAwkwardNames(cl *client) map[string]*claim {
	held := map[string]*claim{}
	room := 512 - len(cl.s.name)
	for _, suffix := range append(slices.Clone(awkward), strings.Repeat("x", room), strings.Repeat("x", room-1)+"y") {
		c := cl.claim(long).try()
		c.Name += suffix
		c.Owner = "it's \"" + suffix[:min(len(suffix), 200)] + "\" 主人"
		held[c.Name] = c.enqueue(driver.Holding)
	}
	return held
}

func namesAreBytes(s *suite) {
	cl := s.client()
	for name, c := range holdAwkwardNames(cl) {
		cl.expect(name, c)
		c.renew(driver.Holding).release(0)
	}
	if rest := cl.list(driver.Query{Prefix: s.name}); len(rest) > 0 {
		s.Errorf("left after release: %+v", rest)
	}
}

func listIsLiteral(s *suite) {
	cl := s.client()
	began := time.Now()
	held := holdAwkwardNames(cl)
	for _, prefix := range awkward {
		var got, want []string
		for name := range held {
			if strings.HasPrefix(name, s.name+prefix) {
				want = append(want, name)
			}
		}
		for _, e := range cl.list(driver.Query{Prefix: s.name + prefix}) {
			got = append(got, e.Name)
		}
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			s.Errorf("List of prefix %q = %q, want %q", s.name+prefix, got, want)
		}
	}
	all := cl.list(driver.Query{})
	i := slices.IndexFunc(all, func(e driver.Entry) bool { return e.Name == s.name })
	if i < 0 {
		s.Fatal("List with no prefix misses a claim")
	}
	const skew = 2 * time.Second
	if since := all[i].Since; !since.IsZero() && (since.Before(began.Add(-skew)) || time.Until(since) > skew) {
		s.Errorf("Since = %v for a claim made at %v", since, began)
	}
	if end := all[i].Expires; !end.IsZero() && (end.Before(held[s.name].safe.Add(-skew)) || time.Until(end) > long+skew) {
		s.Errorf("Expires = %v for a lease of %v from %v", end, long, began)
	}
}

func racingTries(s *suite) {
	clients := []*client{s.client(), s.client(), s.client()}
	var inside, last, wins atomic.Int64
	var wg sync.WaitGroup
	ctx := s.ctx()
	for i := range 9 {
		cl := clients[i%len(clients)]
		wg.Go(func() {
			for n := 0; n < 15 || wins.Load() < 10; n++ {
				c := cl.claim(long).try()
				st, err := cl.Enqueue(ctx, c.Claim)
				if err == nil && st.State == driver.Holding {
					if inside.Add(1) != 1 || last.Swap(st.Token) >= st.Token {
						s.Error("two claims held at once, or a token did not rise")
					}
					wins.Add(1)
					time.Sleep(time.Millisecond)
					inside.Add(-1)
					err = cl.Release(ctx, driver.Release{Name: c.Name, ID: c.ID})
				}
				if err != nil {
					s.Error(err)
					return
				}
				time.Sleep(time.Duration(i) * time.Millisecond)
			}
		})
	}
	wg.Wait()
	clients[0].expect(s.name)
}
