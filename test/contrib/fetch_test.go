// Package contrib_test gets the adapters as their users do: from a git URL, where
// the replace lines of their go.mod files count for nothing.
package contrib_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/baton/baton"

// It tests what is committed. When an adapter needs a newer baton, commit that
// first, and then require its pseudo-version in the adapter's go.mod.
func TestEachAdapterBuildsOutsideTheCheckout(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	remote := t.TempDir()
	run := func(t *testing.T, dir string, args ...string) string {
		t.Helper()
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "GOWORK=off", "GOPRIVATE="+module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://"+remote+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", args, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	run(t, remote, "git", "init", "--bare", "--initial-branch=main")
	run(t, remote, "git", "fetch", root, "HEAD:main")
	head := run(t, remote, "git", "rev-parse", "main")

	files, _ := filepath.Glob(filepath.Join(root, "contrib/*/go.mod"))
	if len(files) == 0 {
		t.Fatal("found no adapter")
	}
	for _, file := range files {
		name := filepath.Base(filepath.Dir(file))
		t.Run(name, func(t *testing.T) {
			// The module cache could still have a commit that the history has lost.
			text := run(t, remote, "git", "show", "main:contrib/"+name+"/go.mod")
			pin := regexp.MustCompile(module + ` v\S+-([0-9a-f]{12})\n`).FindStringSubmatch(text)
			if pin == nil {
				t.Fatalf("go.mod requires no commit of %s", module)
			}
			run(t, remote, "git", "merge-base", "--is-ancestor", pin[1], "main")

			program, adapter := t.TempDir(), module+"/contrib/"+name
			run(t, program, "go", "mod", "init", "program")
			run(t, program, "go", "get", adapter+"@"+head)
			run(t, program, "go", "build", "-race", adapter) // the adapters' own tests build their frameworks so
		})
	}
}
