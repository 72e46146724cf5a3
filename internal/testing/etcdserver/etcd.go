// Package etcdserver starts etcd for tests.
package etcdserver

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/testserver"
)

// Start starts one etcd server.
func Start(t testing.TB) *testserver.Store { return startEtcd(t, 1) }

// Cluster starts an etcd cluster of three members.
func Cluster(t testing.TB) *testserver.Store { return ClusterWith(t) }

// ClusterWith is Cluster with further flags.
func ClusterWith(t testing.TB, flags ...string) *testserver.Store { return startEtcd(t, 3, flags...) }

// StartWith starts one etcd server that also serves at url, with further flags.
func StartWith(t testing.TB, url string, flags ...string) *testserver.Store {
	t.Helper()
	addr, peer := testserver.Addr(t), "http://"+testserver.Addr(t)
	node := etcdMember(t, "e0", addr, peer, "e0="+peer)
	node.Args = append(append(node.Args, "--listen-client-urls=http://"+addr+","+url), flags...)
	return etcdStore(t, node)
}

func startEtcd(t testing.TB, members int, flags ...string) *testserver.Store {
	t.Helper()
	var cluster []string
	for i := range members {
		cluster = append(cluster, fmt.Sprintf("e%d=http://%s", i, testserver.Addr(t)))
	}
	var nodes []*testserver.Process
	for _, member := range cluster {
		name, peer, _ := strings.Cut(member, "=")
		node := etcdMember(t, name, testserver.Addr(t), peer, strings.Join(cluster, ","))
		node.Args = append(node.Args, flags...)
		nodes = append(nodes, node)
	}
	return etcdStore(t, nodes...)
}

func etcdMember(t testing.TB, name, addr, peer, cluster string) *testserver.Process {
	t.Helper()
	return &testserver.Process{
		Args: []string{
			testserver.Program(t, "etcd"), "--name=" + name, "--data-dir=data", "--logger=zap", "--log-level=warn",
			"--listen-client-urls=http://" + addr, "--advertise-client-urls=http://" + addr,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=" + cluster,
			// The tests kill processes, not the machine, so the page cache is safe enough.
			"--unsafe-no-fsync",
		},
		Addr: addr,
		Dir:  testserver.Dir(t),
		Ready: func() error {
			_, err := etcdKeys(addr)
			return err
		},
	}
}

func etcdStore(t testing.TB, nodes ...*testserver.Process) *testserver.Store {
	t.Helper()
	testserver.Start(t, nodes...)
	s := &testserver.Store{
		Nodes:  nodes,
		URLFor: func(addrs []string) string { return "etcd://" + strings.Join(addrs, ",") + "/baton" },
		Size: func(t testing.TB) (n int) {
			t.Helper()
			var err error
			for _, node := range nodes {
				if n, err = etcdKeys(node.Addr); err == nil {
					return n
				}
			}
			t.Fatal(err)
			return 0
		},
	}
	for _, node := range nodes {
		s.Addrs = append(s.Addrs, node.Addr)
	}
	return s
}

// Leader waits until a member says that it leads, and returns it.
func Leader(t testing.TB, s *testserver.Store) (leader *testserver.Process) {
	t.Helper()
	testserver.Eventually(t, "etcd has a leader", func() bool {
		for _, leader = range s.Nodes {
			var status struct {
				Header struct {
					Member string `json:"member_id"`
				}
				Leader string
			}
			if etcdCall(leader.Addr, "maintenance/status", "{}", &status) == nil && status.Leader == status.Header.Member {
				return true
			}
		}
		return false
	})
	return leader
}

// etcdKeys counts all keys, with a read that needs a quorum.
func etcdKeys(addr string) (int, error) {
	var reply struct {
		Count int `json:",string"`
	}
	err := etcdCall(addr, "kv/range", `{"key": "AA==", "range_end": "AA==", "count_only": true}`, &reply)
	return reply.Count, err
}

// etcdCall uses the JSON gateway, which keeps gRPC out of other stores' tests.
func etcdCall[T any](addr, method, request string, reply *T) error {
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Post("http://"+addr+"/v3/"+method, "application/json", strings.NewReader(request))
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd %s: %s", method, resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(reply)
}
