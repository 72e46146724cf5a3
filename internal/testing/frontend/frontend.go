// Package frontend tests a store that speaks HTTP behind a proxy that writes its
// own Date header, as nginx does.
package frontend

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
)

// Run checks that a wrong Date ends no lease, and that the store's Examine sees it.
// direct is the store's URL, and through makes one from a proxy's.
func Run(t *testing.T, direct string, proxy httputil.ReverseProxy, through func(proxyURL string) string) {
	const skew = 12 * time.Second // more than the default TTL
	for name, c := range map[string]struct {
		skews []time.Duration // of the answers, in turn
		seen  string
	}{
		"Ahead":           {[]time.Duration{skew}, "ahead"},
		"Behind":          {[]time.Duration{-skew}, "behind"},
		"SometimesAhead":  {[]time.Duration{skew, skew, skew, 0, 0}, "ahead"},
		"SometimesBehind": {[]time.Duration{-skew, -skew, -skew, 0, 0}, "behind"},
	} {
		t.Run(name, func(t *testing.T) {
			var answers atomic.Int64
			proxy := proxy
			proxy.ModifyResponse = func(resp *http.Response) error {
				skew := c.skews[int(answers.Add(1))%len(c.skews)]
				resp.Header.Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
				return nil
			}
			server := httptest.NewServer(&proxy)
			t.Cleanup(server.Close)
			url := through(server.URL)
			excludes(t, direct, url)
			excludes(t, url, direct)
			excludes(t, url, url)
			if f := examineClock(t, url); f.Verdict != driver.Risk || !strings.Contains(f.Detail, c.seen) {
				t.Errorf("the finding is %+v", f)
			}
		})
	}
	if f := examineClock(t, direct); f.Verdict != driver.OK {
		t.Errorf("with no proxy, the finding is %+v", f)
	}
}

// excludes opens a new client for each step, since that knows least of the store's clock.
func excludes(t *testing.T, holder, rival string) {
	t.Helper()
	held := locktest.Lock(t, locktest.Open(t, holder), t.Name())
	if claims, err := locktest.Open(t, rival).List(t.Context(), t.Name()); err != nil || len(claims) != 1 {
		t.Errorf("the list is %+v, %v", claims, err)
	}
	if _, err := locktest.Open(t, rival).TryLock(t.Context(), t.Name()); !errors.Is(err, baton.ErrBusy) {
		t.Fatalf("beside a hold that says %v, a try gave %v", held.Err(), err)
	}
	locktest.Unlock(t, held)
}

func examineClock(t *testing.T, url string) driver.Finding {
	findings := locktest.Open(t, url).Driver().(driver.Examiner).Examine(t.Context())
	return findings[slices.IndexFunc(findings, func(f driver.Finding) bool { return f.Check == "clock" })]
}
