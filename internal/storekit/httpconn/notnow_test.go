package httpconn

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/baton/baton/driver"
)

func TestNotNowWaitsAsTheServerAsks(t *testing.T) {
	said := errors.New("slow down")
	for value, want := range map[string]time.Duration{
		"":                              0,
		"8":                             8 * time.Second,
		"-1":                            0,
		"soon":                          0,
		"18446744073709551615":          time.Minute,
		"Mon, 02 Jan 2006 15:04:08 GMT": 3 * time.Second,
		"Mon, 02 Jan 2006 15:04:00 GMT": 0,
		"Tue, 03 Jan 2006 15:04:05 GMT": time.Minute,
	} {
		h := http.Header{"Retry-After": {value}, "Date": {"Mon, 02 Jan 2006 15:04:05 GMT"}}
		for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
			var got *driver.NotNow
			if err := NotNow(status, h, said); !errors.As(err, &got) || got.After != want || !errors.Is(err, said) {
				t.Errorf("%d with Retry-After %q: got %#v, want a pause of %v", status, value, err, want)
			}
		}
		if err := NotNow(http.StatusForbidden, h, said); errors.As(err, new(*driver.NotNow)) {
			t.Errorf("403 with Retry-After %q is waited out", value)
		}
	}
}
