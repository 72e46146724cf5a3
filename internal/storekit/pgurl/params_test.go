package pgurl

import (
	"testing"

	"github.com/baton/baton/internal/storekit/address"
)

func TestConnectTimeoutIsRoundedUpToWholeSeconds(t *testing.T) {
	for text, want := range map[string]string{"0": "0", "30": "30", "60s": "60", "2M": "120", "200ms": "1"} {
		params := address.Params{"connect_timeout": text}
		if err := tidy(params, false); err != nil || params["connect_timeout"] != want {
			t.Errorf("%q: got %q, %v; want %q", text, params["connect_timeout"], err, want)
		}
	}
}
