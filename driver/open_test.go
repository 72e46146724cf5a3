package driver

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"strings"
	"testing"

	"github.com/baton/baton/internal/rawurl"
)

// register adds, for one test, stores that fail with the URL they were given.
func register(t *testing.T, schemes ...string) {
	before := maps.Clone(registry)
	t.Cleanup(func() { registry = before })
	for _, scheme := range schemes {
		Register(scheme, func(_ context.Context, u *url.URL) (Driver, error) {
			return nil, errors.New("opened " + u.Scheme + "|" + u.Host + "|" + u.Opaque)
		})
	}
}

func TestOpenParsesTheURLUnlessTheStoreReadsItItself(t *testing.T) {
	register(t, "mine", "etcd", "valkey", rawurl.Unread+"redis", rawurl.Unread+"postgres")
	for text, want := range map[string]string{
		" MINE://h:1/x ":  "opened mine|h:1|",
		"etcd://h":        "opened etcd|h|",   // another driver under one of baton's schemes
		"valkey://h":      "opened valkey|h|", // and under one of its aliases
		"redis://u:a^b@h": "opened redis||redis://u:a^b@h",
		"postgis://h":     "opened postgres||postgis://h",
		"host=h user=u":   "opened postgres||host=h user=u",
		"redis:h":         "must begin with a scheme",
		"mysql2://h":      "store/mysqlstore",
		"mongo://h":       `unknown scheme "mongo"; use one of etcd, k8s,`,
	} {
		if _, err := Open(t.Context(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestRegisteringASchemeTwicePanics(t *testing.T) {
	defer func() {
		if got := recover(); got != "baton: scheme redis is registered twice" {
			t.Errorf("got %v", got)
		}
	}()
	register(t, "redis", rawurl.Unread+"redis")
}
