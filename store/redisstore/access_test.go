package redisstore_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	_ "github.com/baton/baton/store/redlock"
)

// leastRights is the rule that docs/redis.md gives.
const leastRights = "~baton:* ~lock:* &baton:wake:* +eval +evalsha +time +exists +hget +hmget +hset +hdel +hexists +hscan " +
	"+pexpireat +persist +get +set +pttl +pexpire +publish +subscribe +pubsub|numsub +ping +select +wait +info +asking +cluster|shards +cluster|slots " +
	"+type +del +getrange +scan"

// addUser gives a server the user app, and returns a URL for it.
func addUser(t *testing.T, node *testserver.Process, rules string) string {
	t.Helper()
	args := []any{"acl", "setuser", "app", "reset", "resetchannels", "on", ">secret-1"}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	command(t, node, args...)
	return "redis://app:secret-1@" + node.Addr + "?" + redisserver.NoStartupWait
}

// instead gives a test server's URL other parameters.
func instead(url, query string) string {
	return strings.Replace(url, redisserver.NoStartupWait, query, 1)
}

// handOver passes a lock from one client to another that waits.
func handOver(t *testing.T, url string) {
	t.Helper()
	var lockers [2]*baton.Locker
	for i := range lockers {
		d, err := driver.Open(locktest.Context(t), url)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = d.Close() })
		lockers[i] = newLocker(t, d)
	}
	held := locktest.Lock(t, lockers[0], "x")
	if _, err := lockers[1].TryLock(locktest.Context(t), "x"); !errors.Is(err, baton.ErrBusy) {
		t.Fatalf("TryLock on a held lock = %v", err)
	}
	next := locktest.StartLock(t, lockers[1], "x")
	locktest.Unlock(t, held)
	locktest.Unlock(t, next.Await(t))
}

func mustNotOpen(t *testing.T, url string, class error, want string) {
	t.Helper()
	d, err := driver.Open(locktest.Context(t), url)
	if err == nil {
		_ = d.Close()
	}
	if !errors.Is(err, class) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
		t.Errorf("%s: got %v, want %q and no password", url, err, want)
	}
}

// selfSigned writes a certificate for 127.0.0.1 that serves as authority, server and client.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "baton test"
	write := func(kind string, der []byte, err error) string {
		file := filepath.Join(t.TempDir(), "file.pem")
		if err = errors.Join(err, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)); err != nil {
			t.Fatal(err)
		}
		return file
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certFile = write("CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	return certFile, write("PRIVATE KEY", der, err)
}

func TestTLSAndPasswordsOnEverySetUp(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	identity := "tls_cert=" + cert + "&tls_key=" + key
	params := "?tls_ca=" + cert + "&" + identity + "&" + redisserver.NoStartupWait
	// The plain port is for the test's own commands.
	start := func(t *testing.T, args ...string) (node *testserver.Process, addr string) {
		addr = testserver.Addr(t)
		return redisserver.Start(t, append([]string{
			"--tls-port", testserver.Port(addr), "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert,
		}, args...)...).Nodes[0], addr
	}
	check := func(t *testing.T, url string) {
		handOver(t, url)
		mustNotOpen(t, strings.Replace(url, "secret-1", "secret-9", 1), driver.ErrRefused, "wrong user name or password")
		mustNotOpen(t, strings.Replace(url, "tls_ca="+cert+"&", "", 1), driver.ErrRefused, "certificate")
		mustNotOpen(t, url+"&tls_server_name=other", driver.ErrRefused, "certificate")
	}

	t.Run("Single", func(t *testing.T) {
		node, addr := start(t)
		addUser(t, node, leastRights)
		check(t, "rediss://app:secret-1@"+addr+"/2"+params)
	})
	t.Run("Sentinel", func(t *testing.T) {
		primary, primaryAddr := start(t)
		addUser(t, primary, leastRights)
		sentinel, addr := start(t, "--tls-replication", "yes", "--sentinel")
		command(t, sentinel, "sentinel", "monitor", "main", "127.0.0.1", testserver.Port(primaryAddr), 1)
		command(t, sentinel, "acl", "setuser", "watcher", "on", ">secret-2", "&*", "+@all")
		command(t, sentinel, "acl", "setuser", "default", ">secret-3")
		url := "rediss+sentinel://app:secret-1@" + addr + "/main" + params
		check(t, url+"&sentinel_username=watcher&sentinel_password=secret-2")
		handOver(t, url+"&sentinel_password=secret-3")
		mustNotOpen(t, url, driver.ErrRefused, "wants a password")
		mustNotOpen(t, url+"&sentinel_password=secret-9", driver.ErrRefused, "wrong user name or password")
		mustNotOpen(t, strings.Replace(url, "/main", "/other", 1)+"&sentinel_password=secret-3", driver.ErrRefused, "no primary of that name")
	})
	t.Run("Cluster", func(t *testing.T) {
		node, addr := start(t, "--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1",
			"--cluster-port", testserver.Port(testserver.Addr(t)))
		addUser(t, node, leastRights)
		command(t, node, "cluster", "addslotsrange", 0, 16383)
		testserver.Eventually(t, "the Cluster is up", func() bool { return strings.Contains(command(t, node, "cluster", "info"), "state:ok") })
		check(t, "rediss+cluster://app:secret-1@"+addr+params)
	})
	t.Run("Redlock", func(t *testing.T) {
		var addrs []string
		for range 3 {
			node, addr := start(t)
			addUser(t, node, "~baton:* +@all")
			addrs = append(addrs, addr)
		}
		check(t, "redlock://app:secret-1@"+strings.Join(addrs, ",")+params+"&tls=true")
	})
}

func TestTheDocumentedRightsAreEnough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/redis.md")
	if err != nil || !strings.Contains(strings.Join(strings.Fields(string(page)), " "), leastRights) {
		t.Errorf("docs/redis.md does not give the rule %q: %v", leastRights, err)
	}
	node := withReplica(t).Nodes[0]
	url := addUser(t, node, leastRights) + "&db=1&replicas=1"
	d := openDriver(t, url)
	held := locktest.Lock(t, openLocker(t, url), "x")
	next := locktest.QueueUp(t, newLocker(t, d), "x")
	redisserver.AwaitSubscribers(t, node, 1)
	if entries, err := d.List(locktest.Context(t), driver.Query{}); err != nil || len(entries) != 2 {
		t.Errorf("List = %v, %v", entries, err)
	}
	locktest.Unlock(t, held)
	locktest.Unlock(t, next.Await(t))
	for range 2 {
		if err := d.SaveResponse(locktest.Context(t), "k", []byte("v"), long); err != nil {
			t.Error(err)
		}
	}
	if value, err := d.LoadResponse(locktest.Context(t), "k"); string(value) != "v" {
		t.Errorf("LoadResponse = %q, %v", value, err)
	}
}

func TestAUserWithNoChannelsStillHandsOver(t *testing.T) {
	t.Parallel()
	node := redisserver.Start(t).Nodes[0]
	url := addUser(t, node, "~* +@all")
	held := locktest.Lock(t, openLocker(t, url), "x")
	next := locktest.QueueUp(t, openLocker(t, url), "x")
	before := calls(t, node, "evalsha")
	testserver.Eventually(t, "the waiter polls", func() bool { return calls(t, node, "evalsha") > before+2 })
	next.MustStillWait(t)
	locktest.Unlock(t, held)
	next.Await(t)
}

func TestAUserWhoCannotConfirmAGrantIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t)
	for query, rule := range map[string]string{"replicas=1": "-wait", "restart_grace=1s": "-info"} {
		locker := openLocker(t, instead(addUser(t, server.Nodes[0], "~* &* +@all "+rule), query))
		if _, err := locker.Lock(locktest.Context(t), "x"); !errors.Is(err, driver.ErrRefused) {
			t.Errorf("%s: Lock = %v", query, err)
		}
		testserver.Eventually(t, "the claim is removed", func() bool { return server.Size(t) == 0 })
	}
}
