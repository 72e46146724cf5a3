package clusterurl_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/clusterurl"
	"github.com/baton/baton/internal/testing/testserver"
	_ "github.com/baton/baton/store/etcdstore"
	_ "github.com/baton/baton/store/zkstore"
)

var schemes = []string{"zookeeper", "etcd"}

func TestParse(t *testing.T) {
	const grace = 10 * time.Second
	for raw, want := range map[string]clusterurl.Target{
		"x://a":                   {Servers: []string{"a:7"}, Grace: grace},
		"x://a/?tls=false":        {Servers: []string{"a:7"}, Grace: grace},
		"x://a,b":                 {Servers: []string{"a:7", "b:7"}, Grace: grace},
		"x://[::1]:9":             {Servers: []string{"[::1]:9"}, Grace: grace},
		"x://a?failover_grace=0":  {Servers: []string{"a:7"}},
		"x://a?Failover-Grace=1m": {Servers: []string{"a:7"}, Grace: time.Minute},
		"x://u:p%2F@a:1,b:2/c/d/": {Servers: []string{"a:1", "b:2"}, Path: "/c/d", User: "u", Password: "p/", Grace: grace},
	} {
		if got, err := clusterurl.Parse(raw, "7"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v, %v", raw, got, err)
		}
	}
}

func TestABadURLSaysWhatIsWrongAndHidesThePassword(t *testing.T) {
	addr := testserver.Addr(t)
	for rest, want := range map[string]string{
		"/baton":                                    "a host is missing",
		"u:s3cret@,HOST":                            "a host is missing",
		"u:s3cret@127.0.0.1:0":                      "not a host:port",
		"u:s3cret@127.0.0.1:65536":                  "not a host:port",
		"u:s3cret,HOST":                             "user:password@host:port",
		"u:s3cret/@HOST":                            "percent-encoded",
		"u@HOST":                                    "both a user and a password",
		":s3cret@HOST":                              "both a user and a password",
		"u:s3cret@HOST/a#b":                         "%23",
		"HOST?password=s3cret":                      `unknown parameter "password"`,
		"u:s3cret@HOST?tls=maybe":                   "not true or false",
		"u:s3cret@HOST?failover_grace=-1":           "must not be negative",
		"u:s3cret@HOST?failover_grace=soon":         "not a duration",
		"u:s3cret@HOST?tls=":                        "needs one value",
		"u:s3cret@HOST?tls=true&TLS=false":          "needs one value",
		"u:s3cret@HOST?tls=false&tls_server_name=a": "contradicts",
		"u:s3cret@HOST?tls_cert=a":                  "go together",
		"u:s3cret@HOST?tls_cert=none&tls_key=none":  "tls_cert and tls_key",
		"u:s3cret@HOST?tls_ca=none":                 "tls_ca",
		"u:s3cret@HOST?tls_ca=clusterurl.go":        "no PEM certificate",
	} {
		for _, scheme := range schemes {
			url := scheme + "://" + strings.ReplaceAll(rest, "HOST", addr)
			_, err := baton.Open(t.Context(), url)
			if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%s gave %v; want %q", url, err, want)
			}
		}
	}
}

func TestAServerThatIsDownIsReportedWithTheReason(t *testing.T) {
	for _, scheme := range schemes {
		_, err := baton.Open(t.Context(), scheme+"://u:s3cret@"+testserver.Addr(t))
		if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "refused") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gave %v", scheme, err)
		}
	}
}
