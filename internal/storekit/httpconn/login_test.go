package httpconn

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALoginThatHasWorkedIsWaitedForAndNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logins Logins
		expect := func(when, token string, want bool) {
			t.Helper()
			if got := logins.Rejected(token); got != want {
				t.Errorf("%s: Rejected(%q) = %t", when, token, got)
			}
		}
		expect("at the start", "", false)
		logins.Accepted("a")
		time.Sleep(time.Hour)
		expect("with another token", "b", false)
		expect("after it has worked", "a", true)
		time.Sleep(time.Minute)
		expect("a minute later", "a", false)
		logins.Accepted("a")
		expect("after it has worked again", "a", true)
	})
}
