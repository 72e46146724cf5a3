// Package zkserver starts ZooKeeper for tests.
package zkserver

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/internal/testing/testserver"
)

// Java returns the command line, up to the main class, of a small JVM that
// starts fast and has ZooKeeper and these other jars from Debian.
func Java(t testing.TB, jars ...string) []string {
	t.Helper()
	java := testserver.Program(t, "java")
	var path []string
	for _, name := range append(jars, "zookeeper", "slf4j-simple") {
		jar := "/usr/share/java/" + name + ".jar"
		if _, err := os.Stat(jar); err != nil {
			t.Fatalf("%v; `make test` installs it, and `go test -short` does without", err)
		}
		path = append(path, jar)
	}
	return []string{
		java, "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", strings.Join(path, ":"),
	}
}

// Defaults are the lines of zoo.cfg that put back ZooKeeper's usual times and limits.
func Defaults() []string {
	return []string{"tickTime=2000", "initLimit=10", "syncLimit=5", "minSessionTimeout=4000", "maxSessionTimeout=40000", "maxClientCnxns=60"}
}

// Start starts one ZooKeeper server. Its sessions last from 2 to 60 seconds.
func Start(t testing.TB) *testserver.Store { return StartWith(t) }

// StartWith is Start with further lines of zoo.cfg, which win.
func StartWith(t testing.TB, config ...string) *testserver.Store {
	t.Helper()
	return zooKeeperStore(t, zooKeeperNode(t, "ZooKeeperServerMain", config))
}

// Ensemble starts a ZooKeeper ensemble of three servers.
func Ensemble(t testing.TB) *testserver.Store { return EnsembleWith(t) }

// EnsembleWith is Ensemble with further lines of zoo.cfg, which win.
func EnsembleWith(t testing.TB, extra ...string) *testserver.Store {
	t.Helper()
	config := append([]string{"initLimit=100", "syncLimit=15"}, extra...)
	for id := 1; id <= 3; id++ {
		config = append(config, fmt.Sprintf("server.%d=%s:%s", id, testserver.Addr(t), testserver.Port(testserver.Addr(t))))
	}
	var nodes []*testserver.Process
	for id := 1; id <= 3; id++ {
		node := zooKeeperNode(t, "quorum.QuorumPeerMain", config)
		if err := os.WriteFile(filepath.Join(node.Dir, "myid"), fmt.Append(nil, id), 0o600); err != nil {
			t.Fatal(err)
		}
		nodes = append(nodes, node)
	}
	return zooKeeperStore(t, nodes...)
}

func zooKeeperNode(t testing.TB, main string, extra []string) *testserver.Process {
	t.Helper()
	java := Java(t, "netty-codec") // TLS needs it, and Debian's zookeeper.jar does not name it
	addr, dir := testserver.Addr(t), testserver.Dir(t)
	config := append([]string{
		"dataDir=" + dir, "clientPortAddress=127.0.0.1", "clientPort=" + testserver.Port(addr),
		// Tests wait for sessions to expire, and all their clients have one address.
		"tickTime=200", "minSessionTimeout=2000", "maxSessionTimeout=60000", "maxClientCnxns=0",
		"admin.enableServer=false", "4lw.commands.whitelist=*", "preAllocSize=1024",
		// The tests kill processes, not the machine, so the page cache is safe enough.
		"forceSync=no",
	}, extra...)
	if err := os.WriteFile(filepath.Join(dir, "zoo.cfg"), []byte(strings.Join(config, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return &testserver.Process{
		Args: append(java, "org.apache.zookeeper.server."+main, "zoo.cfg"),
		Addr: addr,
		Dir:  dir,
		Ready: func() error {
			if Stat(addr, "server_state") == "" {
				return errors.New("not serving")
			}
			return nil
		},
	}
}

func zooKeeperStore(t testing.TB, nodes ...*testserver.Process) *testserver.Store {
	t.Helper()
	testserver.Start(t, nodes...)
	s := &testserver.Store{
		Nodes:  nodes,
		URLFor: func(addrs []string) string { return "zookeeper://" + strings.Join(addrs, ",") + "/baton" },
	}
	for _, node := range nodes {
		s.Addrs = append(s.Addrs, node.Addr)
	}
	s.Size = func(t testing.TB) (n int) {
		t.Helper()
		testserver.Eventually(t, "ZooKeeper's nodes are counted", func() bool {
			// The client would wait for minutes on a server that hangs.
			i := slices.IndexFunc(nodes, func(node *testserver.Process) bool { return node.Ready() == nil })
			if i < 0 {
				return false
			}
			conn := Client(t, nodes[i].Addr)
			defer conn.Close()
			_, err := conn.Sync("/")
			if err == nil {
				n, err = countBelow(conn, "/baton")
			}
			return err == nil
		})
		return n
	}
	return s
}

// Client connects a plain client, which the caller closes.
func Client(t testing.TB, addrs ...string) *zk.Conn {
	t.Helper()
	conn, _, err := zk.Connect(addrs, 20*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

// countBelow counts a node's descendants, except the store's one fixed node.
func countBelow(conn *zk.Conn, path string) (int, error) {
	children, _, err := conn.Children(path)
	if errors.Is(err, zk.ErrNoNode) {
		return 0, nil
	}
	total := 0
	for _, child := range children {
		if err == nil && child != "%baton" {
			var n int
			n, err = countBelow(conn, path+"/"+child)
			total += 1 + n
		}
	}
	return total, err
}

// Leader waits until a server of an ensemble says that it leads, and
// returns it.
func Leader(t testing.TB, s *testserver.Store) (leader *testserver.Process) {
	t.Helper()
	testserver.Eventually(t, "ZooKeeper has a leader", func() bool {
		for _, leader = range s.Nodes {
			if Stat(leader.Addr, "server_state") == "leader" {
				return true
			}
		}
		return false
	})
	return leader
}

// Stat returns one of a server's figures, such as "watch_count", or
// nothing if it does not serve.
func Stat(addr, name string) string {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(3 * time.Second))
	_, _ = io.WriteString(conn, "mntr")
	reply, _ := io.ReadAll(conn)
	_, rest, _ := strings.Cut(string(reply), "zk_"+name+"\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// CloseTop makes an open root, and then takes away the right to read or change "/".
func CloseTop(t testing.TB, s *testserver.Store, root string) {
	t.Helper()
	conn := Client(t, s.Addrs...)
	defer conn.Close()
	_, err := conn.Create(root, nil, 0, zk.WorldACL(zk.PermAll))
	if err == nil {
		_, err = conn.SetACL("/", zk.WorldACL(zk.PermAdmin), -1)
	}
	if err != nil {
		t.Fatal(err)
	}
}
