package redisconn_test

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

func parse(t *testing.T, raw string) (*redisconn.Target, error) {
	t.Helper()
	u, err := url.Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	return redisconn.ParseURL(u, "layout")
}

func TestParseURLReadsEveryPart(t *testing.T) {
	got, err := parse(t, "rediss+sentinel://app:p%40ss@a,b:7/main/3?Replicas=+2&restart_grace=1.5&Failover_Grace=1M&sentinel_password=+x&layout=plain&tls_server_name=r")
	if err != nil {
		t.Fatal(err)
	}
	o := got.Options
	if !slices.Equal(o.Addrs, []string{"a:26379", "b:7"}) || o.MasterName != "main" || o.DB != 3 || o.Username != "app" ||
		o.Password != "p@ss" || o.SentinelPassword != " x" || o.TLSConfig.ServerName != "r" || got.Params["layout"] != "plain" ||
		got.Settings != (redisconn.Settings{Replicas: 2, RestartGrace: 1500 * time.Millisecond, FailoverGrace: time.Minute, HasRestartGrace: true}) {
		t.Errorf("got %+v", got)
	}
	if got, err = parse(t, "redis://[::1]"); err != nil || got.Options.Addrs[0] != "[::1]:6379" || got.Replicas != redisconn.AnyReplica {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestParseURLSaysWhatIsWrong(t *testing.T) {
	for raw, want := range map[string]string{
		"redis://":                         "a host is missing",
		"redis://h?client_name=x?tls=true": "write parameters as",
		"redis://h?tls_server_name=x&ssl_check_hostname=false": "contradicts",
		"redis://h:0":                                     "port from 1",
		"redis://h:70000":                                 "port from 1",
		"redis://a:1,b:2":                                 "several hosts",
		"redis://:secret@h/one":                           "database number",
		"redis://h?replica=1":                             `unknown parameter "replica"`,
		"redis://h?replicas=-1":                           "not a count",
		"redis://h?replicas=1&REPLICAS=2":                 "twice",
		"redis://h?restart_grace=soon":                    "not a duration",
		"redis://h?restart_grace=-1s":                     "not a duration",
		"redis://h?restart_grace=":                        "not a duration",
		"redis://h?ssl_cert_reqs=required":                "needs TLS",
		"rediss://h?tls=false":                            "contradicts",
		"rediss://h?ssl_cert_reqs=never":                  "none, optional or required",
		"rediss://h?skip_verify=1&tls_server_name=r":      "contradicts",
		"redis://h/1?db=2":                                "different databases",
		"redis://h?db=one":                                "database number",
		"redis+cluster://h?db=1":                          "database 0",
		"redis+unix://tmp/redis.sock":                     "three slashes",
		"redis+unix://":                                   "three slashes",
		"redis://h?sentinel_password=secret":              "unknown parameter",
		"redis://h?a=%zz":                                 "percent-encoded",
		"rediss://h?tls_ca=missing.pem":                   "tls_ca",
		"rediss://h?tls_ca=url.go":                        "no PEM",
		"rediss://h?tls_cert=url.go":                      "tls_key",
		"redis+sentinel://h":                              "name the primary",
		"redis+sentinel://h/m?sentinel_password=a&secret": "unknown parameter",
		"redis+cluster://a:1,b:2/1":                       "database 0",
		"redis+cluster://a:1,,b:2":                        "a host is missing",
	} {
		_, err := parse(t, raw)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", raw, err, want)
		}
	}
}

func TestSlotFollowsTheClusterSpecification(t *testing.T) {
	for key, want := range map[string]int{"123456789": 0x31c3, "x{123456789}{y}": 0x31c3, "foo": 12182} {
		if got := redisconn.Slot(key); got != want {
			t.Errorf("Slot(%q) = %d, want %d", key, got, want)
		}
	}
	if redisconn.Slot("{}a") == redisconn.Slot("{}b") {
		t.Error("an empty tag was used as a tag")
	}
}
