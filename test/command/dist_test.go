//go:build unix

package command_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// Compiling for five systems takes minutes, so a script stands in for the compiler. What it
// writes says its target, and calls the baton that is built already.
func TestArchivesHaveTheManualManPagesAndCompletions(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	h.script("go", `while [ "$1" != -o ]; do shift; done
printf '#!/bin/sh\n# %s\nexec baton "$@"\n' "$GOOS/$GOARCH" > "$2/baton"; chmod +x "$2/baton"`)
	h.shell(`DIST=$PWD PATH=$PWD:$PATH ` + filepath.Join(testserver.Root(), "scripts/dist.sh") + ` v1.2.3`).expect(0)
	if sums := h.output("cd dist; shasum -c SHA256SUMS"); strings.Count(sums, ": OK\n") != 5 {
		t.Errorf("got %s", sums)
	}
	h.output("tar -xzf dist/baton_v1.2.3_darwin_arm64.tar.gz; python3 -m zipfile -e dist/baton_v1.2.3_windows_amd64.zip .")
	for _, target := range []string{"darwin/arm64", "windows/amd64"} {
		for file, want := range map[string]string{
			"baton": target, "LICENSE": "", "README.md": "", "docs/on-call.md": "# On call", "examples/prometheus/alerts.yml": "BatonLockLost",
			"man/man1/baton.1": "baton-status", "completions/baton.bash": "bash completion", "completions/_baton": "#compdef baton",
			"completions/baton.fish": "fish completion", "completions/baton.ps1": "powershell completion",
		} {
			if got := h.read("baton_v1.2.3_" + strings.Replace(target, "/", "_", 1) + "/" + file); got == "" || !strings.Contains(got, want) {
				t.Errorf("%s: %s lacks %q", target, file, want)
			}
		}
	}
	const pages = "baton_v1.2.3_darwin_arm64/man/man1/"
	h.shell("groff -man -ww -z " + pages + "*.1").expect(0).prints("")
	page := h.output("groff -man -Tascii -P-cbou " + pages + "baton-run.1")
	for _, want := range []string{"-n, --no-wait ", "-w, --wait duration", "--store URL", "(default 75)", "baton run --limit 3 -w 5m builds -- make", "the command's own"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q:\n%s", want, page)
		}
	}
}
