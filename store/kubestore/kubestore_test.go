package kubestore_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testing/frontend"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/kubestore"
)

func TestOneServer(t *testing.T) {
	server := kubeserver.New(t)
	// A pod's view of it.
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	t.Setenv("KUBERNETES_SERVICE_PORT", testserver.Port(server.Addrs[0]))
	*kubestore.AccountDir = t.TempDir()

	t.Run("Conformance", func(t *testing.T) {
		drivertest.Run(t, func(t *testing.T) driver.Driver {
			d, err := driver.Open(locktest.Context(t), server.URL())
			locktest.Must(t, err)
			return d
		})
	})
	for name, test := range map[string]func(*testing.T, *kubeserver.Server){
		"APodNeedsNoSettings":               podNeedsNoSettings,
		"ALockTakesThreeRequests":           lockTakesThreeRequests,
		"AWatchWakesTheWaiter":              watchWakesTheWaiter,
		"WatchesLeaveRoomForOtherRequests":  watchesLeaveRoom,
		"AProxysDateEndsNoLease":            proxysDateEndsNoLease,
		"KubectlShowsTheHolder":             kubectlShowsTheHolder,
		"AnIdleLeaseIsDeleted":              idleLeaseIsDeleted,
		"ARenewalDoesNotUndoADeletion":      renewalDoesNotUndoADeletion,
		"ARotatedTokenIsPickedUp":           rotatedTokenIsPickedUp,
		"AKubeconfigLogsIn":                 kubeconfigLogsIn,
		"APluginsTokenIsReplaced":           pluginsTokenIsReplaced,
		"RefusalsNameTheirCause":            refusalsNameTheirCause,
		"AThousandClaimsFitAndNotMany":      thousandClaimsFit,
		"ResponsesAreKeptUpToTheLimit":      responsesAreKept,
		"ALargeResultIsNotRunAgain":         largeResultIsNotRunAgain,
		"SlowUpdatesDoNotCostTheHold":       slowUpdatesDoNotCostTheHold,
		"ThrottlingIsWaitedOut":             throttlingIsWaitedOut,
		"AStray401IsWaitedOut":              stray401IsWaitedOut,
		"AWriteMayBeSentTwice":              writeMayBeSentTwice,
		"StoredResultsAreNotDownloaded":     storedResultsAreNotDownloaded,
		"CommandsDeleteWhatOthersLeft":      commandsDeleteWhatOthersLeft,
		"OtherToolsLabelsStay":              otherToolsLabelsStay,
		"TheExamplesAreAcceptedByTheServer": examplesAreAccepted,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

// From when it listens until it has read its roles, a server answers as if it had none.
func TestAServerWithoutItsRolesIsNotTakenToRefuse(t *testing.T) {
	server := kubeserver.New(t)
	d, err := driver.Open(t.Context(), server.URL())
	locktest.Must(t, err)
	defer func() { _ = d.Close() }()
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	server.Do(t, http.MethodDelete, rbac+"clusterrolebindings", "")
	server.Do(t, http.MethodDelete, rbac+"namespaces/shop/rolebindings", "")
	testserver.Eventually(t, "a refusal counts as an outage", func() bool {
		_, err := d.List(t.Context(), driver.Query{})
		return err != nil && !errors.Is(err, baton.ErrRefused) && strings.Contains(err.Error(), "not ready")
	})
}

func read(t *testing.T, file string) []byte {
	content, err := os.ReadFile(file)
	locktest.Must(t, err)
	return content
}

// put replaces a file in one step, as the kubelet does.
func put(t *testing.T, file, content string) string {
	locktest.Must(t, os.WriteFile(file+".new", []byte(content), 0o600))
	locktest.Must(t, os.Rename(file+".new", file))
	return file
}

func podNeedsNoSettings(t *testing.T, server *kubeserver.Server) {
	put(t, filepath.Join(*kubestore.AccountDir, "token"), server.Token(t, "baton"))
	put(t, filepath.Join(*kubestore.AccountDir, "ca.crt"), string(read(t, server.Authority)))
	put(t, filepath.Join(*kubestore.AccountDir, "namespace"), kubeserver.Namespace)
	locktest.Lock(t, locktest.Open(t, "k8s://"), "pod", baton.TTL(time.Hour))
	for _, url := range []string{server.URL(), " K8S://Shop/ "} {
		if _, err := locktest.Open(t, url).TryLock(t.Context(), "pod"); !errors.Is(err, baton.ErrBusy) {
			t.Errorf("%s: %v", url, err)
		}
	}
}

// A recorder logs in, and notes the requests about one name.
type recorder struct {
	http.RoundTripper
	token, name string

	mu       sync.Mutex
	requests []string
}

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+r.token)
	if req.Method == http.MethodPost || strings.Contains(req.URL.String(), r.name) {
		r.mu.Lock()
		r.requests = append(r.requests, req.Method+map[bool]string{true: " watch"}[req.URL.Query().Has("watch")])
		r.mu.Unlock()
	}
	return r.RoundTripper.RoundTrip(req)
}

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.requests, ", ")
}

func newRecorder(t *testing.T, server *kubeserver.Server, name string) *recorder {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read(t, server.Authority))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	return &recorder{RoundTripper: transport, token: server.Token(t, "baton"), name: name}
}

func borrow(t *testing.T, server *kubeserver.Server, name string) (*baton.Locker, *recorder) {
	r := newRecorder(t, server, name)
	locker, err := baton.New(kubestore.New(&http.Client{Transport: r}, "https://"+server.Addrs[0], kubeserver.Namespace), baton.TTL(time.Hour))
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker, r
}

func lockTakesThreeRequests(t *testing.T, server *kubeserver.Server) {
	for _, want := range []string{"GET, POST, PUT", "GET, PUT, PUT"} {
		locker, requests := borrow(t, server, "counted")
		locktest.Unlock(t, locktest.Lock(t, locker, "counted"))
		if got := requests.String(); got != want {
			t.Errorf("the requests were %s, want %s", got, want)
		}
	}
}

func watchWakesTheWaiter(t *testing.T, server *kubeserver.Server) {
	held := locktest.Lock(t, locktest.Open(t, server.URL()), "watched", baton.TTL(time.Hour))
	locker, requests := borrow(t, server, "watched")
	waiter := locktest.QueueUp(t, locker, "watched")
	testserver.Eventually(t, "the looks have stopped", func() bool {
		before := requests.String()
		time.Sleep(1500 * time.Millisecond) // three times the pause of polling
		return strings.Contains(before, "GET watch") && requests.String() == before
	})
	locktest.Unlock(t, held)
	if waiter.Await(t); strings.Count(requests.String(), "PUT") != 1 {
		t.Errorf("the requests were %s", requests)
	}
}

// kubectlProxy logs in for its clients.
func kubectlProxy(t *testing.T, server *kubeserver.Server) httputil.ReverseProxy {
	return httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "https", server.Addrs[0] },
		Transport: newRecorder(t, server, "proxied"),
	}
}

func proxysDateEndsNoLease(t *testing.T, server *kubeserver.Server) {
	frontend.Run(t, server.URL(), kubectlProxy(t, server), func(url string) string { return "k8s://shop?server=" + url })
}

// The client speaks HTTP/1, as to kubectl proxy, and waits for more names than
// it may have connections.
func watchesLeaveRoom(t *testing.T, server *kubeserver.Server) {
	proxy := httptest.NewServer(new(kubectlProxy(t, server)))
	t.Cleanup(proxy.Close)
	locker := locktest.Open(t, "k8s://shop?server="+proxy.URL, baton.TTL(time.Hour))
	var held *baton.Lock
	var waiter *locktest.Waiter
	for i := range 66 {
		name := fmt.Sprint("many", i)
		held, waiter = locktest.Lock(t, locker, name), locktest.QueueUp(t, locker, name)
	}
	locktest.Unlock(t, held)
	waiter.Await(t)
}

func kubectlShowsTheHolder(t *testing.T, server *kubeserver.Server) {
	locktest.Lock(t, locktest.Open(t, server.URL()), "Nightly/Report", baton.Owner("web-2:4411"), baton.TTL(time.Hour))
	out, err := exec.Command(testserver.CondaProgram(t, "kubernetes-server", "kubectl"), "get", "leases", "--kubeconfig="+os.DevNull,
		"--cache-dir="+t.TempDir(), "--server=https://"+server.Addrs[0], "--certificate-authority="+server.Authority,
		"--token="+server.Token(t, "baton"), "--namespace="+kubeserver.Namespace).CombinedOutput()
	if err != nil || !regexp.MustCompile(`baton-lock-nightly-report-\w+ +web-2:4411 `).Match(out) {
		t.Errorf("%v: %s", err, out)
	}
}

func idleLeaseIsDeleted(t *testing.T, server *kubeserver.Server) {
	locker := locktest.Open(t, server.URL(), baton.TTL(time.Hour))
	first := locktest.Lock(t, locker, "idle")
	there := func() bool { return strings.Contains(server.Leases(t), "baton-lock-idle-") }
	if !there() {
		t.Fatal("a held lock has no Lease")
	}
	locktest.Unlock(t, first)
	testserver.Eventually(t, "the Lease is gone", func() bool {
		time.Sleep(time.Second)
		return !there()
	})
	if second := locktest.Lock(t, locker, "idle"); second.Token() <= first.Token() {
		t.Errorf("token %d came after %d", second.Token(), first.Token())
	}
}

func renewalDoesNotUndoADeletion(t *testing.T, server *kubeserver.Server) {
	held := locktest.Lock(t, locktest.Open(t, server.URL()), "deleted", baton.TTL(9*time.Second))
	name := regexp.MustCompile(`baton-lock-deleted-\w+`).FindString(server.Leases(t))
	server.Do(t, http.MethodDelete, "/apis/coordination.k8s.io/v1/namespaces/shop/leases/"+name, "")
	select {
	case <-held.Context().Done():
	case <-locktest.Context(t).Done():
	}
	if !errors.Is(held.Err(), baton.ErrLost) || strings.Contains(server.Leases(t), name) {
		t.Errorf("the hold says %v", held.Err())
	}
}

func rotatedTokenIsPickedUp(t *testing.T, server *kubeserver.Server) {
	file := put(t, filepath.Join(t.TempDir(), "token"), server.Token(t, "baton"))
	locker := locktest.Open(t, strings.Replace(server.URL(), server.TokenFile, file, 1), baton.TTL(time.Hour))
	put(t, file, "expired-secret")
	if _, err := locker.Lock(t.Context(), "rotated"); !errors.Is(err, baton.ErrRefused) || strings.Contains(err.Error(), "expired-secret") {
		t.Errorf("with a bad token: %v", err)
	}
	put(t, file, server.Token(t, "baton")+"\n")
	locktest.Unlock(t, locktest.Lock(t, locker, "rotated"))
}

func refusalsNameTheirCause(t *testing.T, server *kubeserver.Server) {
	const rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/"
	server.Do(t, http.MethodPost, "/api/v1/namespaces/shop/serviceaccounts", "metadata: {name: reader}")
	url := strings.Replace(server.URL(), server.TokenFile, put(t, filepath.Join(t.TempDir(), "token"), server.Token(t, "reader")), 1)
	const role = "kubectl create role baton --namespace=shop --resource=leases.coordination.k8s.io --verb=get,list,watch,create,update,delete"
	for url, causes := range map[string][]string{
		url: {role},
		strings.Split(server.URL(), "&tls_ca")[0]:                                      {"tls_ca"},
		"k8s://shop?server=https://" + server.Addrs[0] + "&tls_ca=" + server.Authority: {"system:anonymous", "name a token_file"},
		strings.Replace(server.URL(), server.TokenFile, "pasted-secret", 1):            {"token_file cannot be read: no such file"},
	} {
		_, err := baton.Open(t.Context(), url)
		for _, cause := range causes {
			if !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "pasted-secret") {
				t.Errorf("%s: got %v, want a refusal that says %s", url, err, cause)
			}
		}
	}

	server.Do(t, http.MethodPost, rbac+"roles", "{metadata: {name: reader}, rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}]}")
	server.Do(t, http.MethodPost, rbac+"rolebindings", "{metadata: {name: reader}, roleRef: {kind: Role, name: reader}, subjects: [{kind: ServiceAccount, name: reader}]}")
	testserver.Eventually(t, "the account may read", func() bool {
		d, err := driver.Open(t.Context(), url)
		return err == nil && d.Close() == nil
	})
	reader := locktest.Open(t, url)
	if _, err := reader.Lock(t.Context(), "refused"); !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), role) {
		t.Errorf("without the right to write: %v", err)
	}
	examine := func(l *baton.Locker) driver.Finding { return l.Driver().(driver.Examiner).Examine(t.Context())[0] }
	if f := examine(reader); f.Verdict != driver.Risk || f.Detail != "may not watch, create, update, delete Leases" {
		t.Errorf("the reader's finding is %+v", f)
	}
	if f := examine(locktest.Open(t, server.URL())); f.Verdict != driver.OK {
		t.Errorf("the finding is %+v", f)
	}
}

func thousandClaimsFit(t *testing.T, server *kubeserver.Server) {
	locker := locktest.Open(t, server.URL(), baton.TTL(time.Hour), baton.Owner(strings.Repeat("o", 80)))
	var joins errgroup.Group
	take := func() error {
		_, err := locker.Lock(t.Context(), "crowded", baton.Shared())
		return err
	}
	first := locktest.Lock(t, locker, "crowded", baton.Shared())
	for range 999 {
		joins.Go(take)
	}
	locktest.Must(t, joins.Wait())
	for range 100 {
		joins.Go(take)
	}
	if err := joins.Wait(); !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), "the queue is full") {
		t.Errorf("with 1,100 claims: %v", err)
	}
	locktest.Unlock(t, first)
	locktest.Must(t, take())
	server.Do(t, http.MethodDelete, "/apis/coordination.k8s.io/v1/namespaces/shop/leases/"+regexp.MustCompile(`baton-lock-crowded-\w+`).FindString(server.Leases(t)), "")
}

func responsesAreKept(t *testing.T, server *kubeserver.Server) {
	store, ctx := locktest.Open(t, server.URL()).Driver().(driver.Responses), locktest.Context(t)
	value := strings.Repeat("\xff", 180<<10)
	locktest.Must(t, store.SaveResponse(ctx, "fits", []byte(value), time.Hour))
	if got, err := store.LoadResponse(ctx, "fits"); err != nil || string(got) != value {
		t.Errorf("%d bytes, %v", len(got), err)
	}
	swapper, mark := store.(driver.Swapper), []byte("mark")
	for i, step := range [][3][]byte{{nil, mark, nil}, {nil, []byte("rival"), mark}, {mark, nil, nil}, {nil, []byte("next"), nil}} {
		if other, err := swapper.SwapResponse(ctx, "swapped", step[0], step[1], time.Hour); err != nil || string(other) != string(step[2]) {
			t.Errorf("swap %d found %q, %v", i, other, err)
		}
	}
	if err := store.SaveResponse(ctx, "large", []byte(value+value), time.Hour); !errors.Is(err, driver.ErrInvalid) {
		t.Errorf("a large value gave %v", err)
	}
}

func examplesAreAccepted(t *testing.T, server *kubeserver.Server) {
	server.Apply(t, "cronjob.yaml")
	server.Apply(t, "deployment.yaml")
	server.Apply(t, "proxy.yaml")
}

func TestBadURLsNameTheirCause(t *testing.T) {
	noPod(t)
	server := "server=https://" + testserver.Addr(t)
	for url, cause := range map[string]string{
		"k8s://shop":                                         "no pod",
		"k8s://?" + server:                                   "name the namespace",
		"k8s://127.0.0.1:1?" + server:                        "must be a namespace",
		"k8s://shop/path?" + server:                          "no user or path",
		"k8s://shop?token=secret":                            `unknown parameter "token"`,
		"k8s://shop?server=127.0.0.1:1":                      "https://host:port",
		"k8s://shop?tls_ca=/no&" + server:                    "tls_ca",
		"k8s://shop?server=https://a:secret@127.0.0.1:1":     "no user or password",
		"k8s://shop?server=http://127.0.0.1:1&token_file=/t": "https only",
	} {
		_, err := baton.Open(context.Background(), url)
		if !errors.Is(err, baton.ErrInvalid) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}
