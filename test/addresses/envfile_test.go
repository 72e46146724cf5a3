package addresses_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton"
)

// On SQLite, a quote that stayed in the address would name another file, and so another lock.
func TestALineOfAnEnvFileNamesTheSameStore(t *testing.T) {
	t.Parallel()
	url := "sqlite://" + filepath.Join(t.TempDir(), "locks.db")
	for _, line := range []string{
		`"{}"`, `'{}'`, `" {} "`, "BATON_STORE={}", "\ufeffDATABASE_URL=\"{}\"\r\n", "export DB='{}';", "database_url = {}",
		`POSTGRES_URL_NON_POOLING="{}" # the "direct" one`,
	} {
		expectSame(t, strings.Replace(line, "{}", url, 1), url)
	}
	for _, line := range []string{`"{}`, `DB='{}"`, `""`, "DB=", "PASSWORD={}"} {
		expectError(t, strings.Replace(line, "{}", url, 1), baton.ErrInvalid, "scheme")
	}
}
