//go:build unix

package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestTheWarehouseRefusesAStalledSellerAndBadInput(t *testing.T) {
	t.Parallel()
	_, urls := localSite(t).start(t, 1, "--warehouse")
	for _, c := range []struct {
		method, path string
		status       int
		text         string
	}{
		{"GET", "phone?token=7", 200, "100"},
		{"GET", "phone?token=8", 200, "100"},
		{"POST", "phone?token=7&user=ann&quantity=1", 409, "token"},
		{"POST", "phone?token=8&user=bob&quantity=2", 200, ""},
		{"GET", "phone?token=9", 200, "98"},
		{"GET", "phone", 400, "token"},
		{"POST", "phone?token=9&user=bob&quantity=-1", 400, "quantity"},
		{"POST", "phone?token=9&quantity=1", 400, "user"},
		{"POST", "tablet?token=9&user=bob&quantity=1", 404, "item"},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, urls[0]+"/warehouse/"+c.path, nil)
		must(t, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		text, err := io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != c.status || !strings.Contains(string(text), c.text) {
			t.Errorf("%s %s got %d %s, want %d with %q", c.method, c.path, response.StatusCode, text, c.status, c.text)
		}
	}
	wantBooks(t, urls[0], 1, 98)
}
