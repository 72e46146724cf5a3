package redlock_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redlock"
)

func TestBadURLSaysWhatIsWrong(t *testing.T) {
	a, b, c, d := testserver.Addr(t), testserver.Addr(t), testserver.Addr(t), testserver.Addr(t)
	three := a + "," + b + "," + c
	for rest, want := range map[string]string{
		"":                            "a host is missing",
		a:                             "odd number",
		a + "," + b:                   "odd number",
		three + "," + d:               "odd number",
		a + ",," + b:                  "a host is missing",
		a + "," + b + "," + a:         "twice",
		three + "/one":                "database number",
		three + "?layout=timestamp":   "layout=plain",
		three + "?layuot=plain":       `unknown parameter "layuot"`,
		three + "?replicas=1":         "independent",
		three + "?restart_grace=soon": "not a duration",
		three + "?tls=maybe":          "not true or false",
		three + "?tls=0&tls_ca=r":     "contradicts",
	} {
		_, err := driver.Open(t.Context(), "redlock://:secret@"+rest)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", rest, err, want)
		}
	}
	if _, err := redlock.New(make([]*redis.Client, 3)); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("nil clients: %v", err)
	}
	if _, err := redlock.New(nil, redlock.RestartGrace(-time.Second)); err == nil || !strings.Contains(err.Error(), "negative") {
		t.Errorf("a negative grace: %v", err)
	}
}

func TestURLChoosesPasswordDatabaseAndLayout(t *testing.T) {
	t.Parallel()
	servers := redisserver.Redlock(t, "--requirepass", "right")
	hosts := strings.Join(servers.Addrs, ",")
	if _, err := driver.Open(t.Context(), "redlock://:guess@"+hosts); !errors.Is(err, driver.ErrRefused) || strings.Contains(err.Error(), "guess") {
		t.Errorf("a wrong password: %v", err)
	}
	client := redis.NewClient(&redis.Options{Addr: servers.Addrs[0], Password: "right", DB: 2})
	defer func() { _ = client.Close() }()
	for query, key := range map[string]string{"": "baton:redlock:job", "&Layout=+PLAIN": "job"} {
		d, err := driver.Open(t.Context(), "redlock://:right@"+hosts+"/2?restart_grace=0"+query)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := d.Enqueue(t.Context(), newClaim("job")); err != nil {
			t.Error(err)
		}
		testserver.Eventually(t, key+" exists", func() bool { return client.Exists(t.Context(), key).Val() == 1 })
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestExamineNamesTheServerAtRisk(t *testing.T) {
	f := start(t)
	finding := func(check string) driver.Finding {
		all := f.Examine(f.ctx)
		return all[slices.IndexFunc(all, func(got driver.Finding) bool { return got.Check == check })]
	}
	testserver.Eventually(t, "all servers answer", func() bool { return finding("majority").Verdict == driver.OK })
	f.do(1, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	f.servers.Nodes[2].Kill()
	for check, addr := range map[string]string{"eviction": f.servers.Addrs[1], "majority": f.servers.Addrs[2]} {
		if got := finding(check); got.Verdict != driver.Risk || !strings.Contains(got.Detail, addr) || got.Fix == "" {
			t.Errorf("%s: %+v", check, got)
		}
	}
}
