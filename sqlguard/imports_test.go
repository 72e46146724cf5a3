package sqlguard_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestLinksNoDatabaseDriver(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for pkg := range strings.FieldsSeq(string(out)) {
		if !strings.HasPrefix(pkg, "github.com/baton/baton") {
			t.Errorf("sqlguard links %s", pkg)
		}
	}
}
