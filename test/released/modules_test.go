//go:build unix

package released_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/test/released"
)

const module = "github.com/baton/baton"

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

// userModule makes a tidy module of these files, which uses today's baton.
func userModule(t *testing.T, files map[string]string) (dir string) {
	t.Helper()
	root, err := filepath.Abs("../..")
	must(t, err)
	files["go.mod"] = fmt.Sprintf("module example.com/user\n\ngo 1.26.0\n\nrequire %s v0.0.0\n\nreplace %[1]s => %q\n", module, root)
	files["go.sum"] = readFile(t, root, "go.sum") // saves asking for checksums; tidy removes what is not needed
	dir = t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
	output(t, dir, "go", "mod", "tidy")
	return dir
}

func TestAProgramWithOnlyTheRedisStoreNeedsFewModules(t *testing.T) {
	t.Parallel()
	dir := userModule(t, map[string]string{
		"main.go": fmt.Sprintf("package main\n\nimport (\n_ %q\n_ %q\n)\n\nfunc main() {}\n", module, module+"/store/redisstore"),
	})
	var modules []string
	for line := range strings.Lines(readFile(t, dir, "go.sum")) {
		modules = append(modules, strings.Fields(line)[0])
	}
	modules = slices.Compact(modules)
	t.Logf("%d modules", len(modules))
	if len(modules) > 20 || !slices.Contains(modules, "github.com/redis/go-redis/v9") {
		t.Errorf("want at most 20 modules in go.sum, go-redis among them; got\n%s", strings.Join(modules, "\n"))
	}
}

func TestTheMainModuleRequiresNoFaultTool(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"toxiproxy", "porcupine"} {
		if strings.Contains(readFile(t, "../../go.mod"), tool) {
			t.Errorf("go.mod has %s, which belongs to the module in test/", tool)
		}
	}
}

// The released memstore, moved out to a module of its own, stands for a driver that
// someone wrote for the released contract.
func TestADriverOfTheReleasedContractStillConforms(t *testing.T) {
	t.Parallel()
	tree := t.TempDir()
	must(t, released.Extract(tree))
	files := map[string]string{"queue/queue.go": readFile(t, tree, "internal/queue/queue.go")}
	for _, name := range []string{"memstore.go", "responses.go", "memstore_test.go"} {
		files[name] = strings.ReplaceAll(readFile(t, tree, "store/memstore", name), module+"/internal/queue", "example.com/user/queue")
	}
	out := output(t, userModule(t, files), "go", "test", "-v", "-vet=off", "-parallel=16", "-run=TestConformance", ".")
	if !strings.Contains(out, "--- PASS: TestConformance/") {
		t.Errorf("no check ran:\n%s", out)
	}
}
