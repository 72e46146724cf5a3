package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/baton/baton/test/released"
)

// buildDir lasts as long as the tests.
var buildDir string

// releasedWorker builds package worker against the released commit.
var releasedWorker = sync.OnceValues(func() (string, error) {
	source := filepath.Join(buildDir, "worker")
	if err := errors.Join(os.CopyFS(source, os.DirFS("testdata/released")),
		os.CopyFS(filepath.Join(source, "worker"), os.DirFS("worker"))); err != nil {
		return "", err
	}
	return released.Program(buildDir, released.Commit, source)
})

// releasedHost is the name of the host that runs the released worker.
const releasedHost = "R"
