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
	tree, err := released.Extract(t.TempDir(), released.Commit)
	must(t, err)
	files := map[string]string{}
	for from, to := range map[string]string{"store/memstore": ".", "internal/storekit/queue": "queue"} {
		paths, _ := filepath.Glob(filepath.Join(tree, from, "*.go"))
		for _, path := range paths {
			files[filepath.Join(to, filepath.Base(path))] = strings.NewReplacer(
				module+"/store/memstore", "example.com/user", module+"/internal/storekit/queue", "example.com/user/queue",
			).Replace(readFile(t, path))
		}
	}
	out := output(t, userModule(t, files), "go", "test", "-v", "-vet=off", "-parallel=16", "-run=TestConformance", ".")
	if !strings.Contains(out, "--- PASS: TestConformance/") {
		t.Errorf("no check ran:\n%s", out)
	}
}

// A user can upgrade baton and keep an adapter, so each released adapter runs its own tests
// on today's baton. One that names locks or results itself also has a test in testdata,
// which runs it beside today's adapter.
func TestTheReleasedAdaptersWorkWithTodaysCode(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../..")
	must(t, err)
	tree, err := released.Extract(t.TempDir(), released.Commit)
	must(t, err)
	adapters, err := os.ReadDir(filepath.Join(tree, "contrib"))
	must(t, err)
	for _, adapter := range adapters {
		name := adapter.Name()
		t.Run(name, func(t *testing.T) {
			dir, want := filepath.Join(tree, "contrib", name), "--- PASS: "
			if beside := filepath.Join("testdata", name); slices.Contains([]string{"gocronbaton", "grpcbaton"}, name) {
				must(t, os.CopyFS(dir, os.DirFS(beside)))
				must(t, os.CopyFS(filepath.Join(dir, "today"), os.DirFS(filepath.Join(root, "contrib", name))))
				must(t, os.Remove(filepath.Join(dir, "today", "go.mod")))
				want += "TestBothVersions"
			}
			output(t, dir, "go", "mod", "edit", "-replace", module+"="+root)
			// The adapters' own tests have built their frameworks with -race.
			if out := output(t, dir, "go", "test", "-mod=mod", "-race", "-v", "-vet=off", "."); !strings.Contains(out, want) {
				t.Errorf("no line has %q:\n%s", want, out)
			}
		})
	}
}
