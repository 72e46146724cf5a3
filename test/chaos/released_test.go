package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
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
	return released.Program(buildDir, source)
})

// releasedHost is the name of the host that runs the released worker.
const releasedHost = "R"

// withoutReleased leaves out what the released worker did from the start of one
// of these faults until the longest lease after its end. It is known to be unsafe
// under them, and today's code can promise only that its own holds do not overlap.
func (h history) withoutReleased(kinds []string) history {
	excused := func(host string, s span) bool {
		return host == releasedHost && slices.ContainsFunc(h.Faults, func(f injury) bool {
			return slices.Contains(kinds, f.Kind) && s.To >= f.From && s.From <= f.To+longLease
		})
	}
	h.Holds = slices.DeleteFunc(slices.Clone(h.Holds), func(o hold) bool {
		return excused(o.Host, span{From: o.From, To: max(o.To, o.Succeeded)})
	})
	h.Surprises = slices.DeleteFunc(slices.Clone(h.Surprises), func(m moment) bool {
		return excused(m.Host, span{From: m.At, To: m.At})
	})
	return h
}
