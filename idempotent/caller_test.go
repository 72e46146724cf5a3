package idempotent_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/baton/baton/idempotent"
)

const longKey = "8e03978e40d543e8bc936894a57f9324"

// by returns the shop behind a guard with another caller.
func (s *shop) by(t *testing.T, caller func(*http.Request) string) http.Handler {
	guard, err := idempotent.New(s.locker, caller)
	if err != nil {
		t.Fatal(err)
	}
	return guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.handle(w, r, int(s.runs.Add(1))) }))
}

func withToken(token, key, body string) *http.Request {
	r := order(key, body)
	r.Header.Set("Authorization", "Bearer "+token)
	r.Header.Set("Cookie", "theme=dark; sid=s"+token)
	return r
}

func TestRetryWithARefreshedTokenNeitherRunsNorIsReplayed(t *testing.T) {
	authorization := idempotent.ByHeader("authorization")
	for name, c := range map[string]struct {
		caller func(*http.Request) string
		token  string
	}{
		"header":     {authorization, "t"},
		"cookie":     {idempotent.ByCookie("sid"), "t"},
		"bare token": {func(r *http.Request) string { return strings.TrimPrefix(authorization(r), "Bearer ") }, "t"},
		"and tenant": {func(r *http.Request) string { return authorization(r) + "@eu" }, "a-longer-token-"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			h, old, fresh := s.by(t, c.caller), c.token+"1", c.token+"2"
			entered, resume := s.stall(sell)
			first := sendLater(h, withToken(old, longKey, "{}"))
			<-entered
			send(h, withToken(fresh, longKey, "{}")).wantProblem(t, 422, "other credentials")
			resume()
			(<-first).wantFresh(t, 1)
			send(h, withToken(fresh, longKey, "{ }")).wantProblem(t, 422, "other credentials")
			send(h, withToken(old, longKey, "{}")).wantReplay(t, 1)

			send(h, withToken(fresh, longKey, "[]")).wantFresh(t, 2)
			send(h, withToken(old, longKey[1:], "{}")).wantFresh(t, 3)
			send(h, withToken(fresh, longKey[1:], "{}")).wantFresh(t, 4)
		})
	}
}

func TestRetryWithAFreshTokenRunsAfterA401(t *testing.T) {
	s := newShop(t)
	h := s.by(t, idempotent.ByHeader("Authorization"))
	s.handle = func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(401) }
	send(h, withToken("expired", longKey, "{}")).want(t, 401, "", "")
	s.handle = sell
	send(h, withToken("fresh", longKey, "{}")).wantFresh(t, 2)
	send(h, withToken("fresher", longKey, "{}")).wantProblem(t, 422, "other credentials")
}

func TestUsersWithIDsMayShareALongKey(t *testing.T) {
	s := newShop(t)
	for run, id := range []string{"1", "2"} {
		r := withToken(id, longKey, "{}")
		r.Header.Set("X-User", "users"+id) // it ends in the token and the cookie
		send(s, r).wantFresh(t, run+1)
	}
}
