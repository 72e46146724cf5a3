//go:build linux

package bench

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// These match what the tests change to make their servers small and quick.
var (
	tuningArgument = regexp.MustCompile(`^(max_connections=|shared_buffers=|max_wal_size=|dynamic_shared_memory_type=` + // PostgreSQL
		`|--innodb-|--max-connections=|--performance-schema=` + // MySQL
		`|--unsafe-no-fsync|-XX:|-Dznode\.)`) // etcd and ZooKeeper
	tuningLine = regexp.MustCompile(`(?m)^(save |(tickTime|initLimit|syncLimit|m..SessionTimeout|maxClientCnxns|preAllocSize|forceSync)=).*$`)
)

// configFiles has what each file is given in place of its tuning: for ZooKeeper, which
// must be told these, the values of its zoo_sample.cfg.
var configFiles = map[string]string{"redis.conf": "", "zoo.cfg": "\ntickTime=2000\ninitLimit=10\nsyncLimit=5\n"}

// withDefaults restarts a test's servers with the settings that their makers ship.
func withDefaults(t testing.TB, s *testserver.Store) *testserver.Store {
	for _, node := range s.Nodes {
		node.Kill()
		var args []string
		for _, arg := range node.Args {
			switch {
			case arg == "-Xmx256m":
				args = append(args, "-Xmx1000m") // as zkServer.sh has it
			case !tuningArgument.MatchString(arg):
				args = append(args, arg)
			case args[len(args)-1] == "-c":
				args = args[:len(args)-1]
			}
		}
		node.Args = args
		for name, shipped := range configFiles {
			path := filepath.Join(node.Dir, name)
			text, err := os.ReadFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			must(t, err)
			must(t, os.WriteFile(path, append(tuningLine.ReplaceAll(text, nil), shipped...), 0o600))
		}
	}
	testserver.Start(t, s.Nodes...)
	return s
}
