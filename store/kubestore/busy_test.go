package kubestore_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
)

const leasesOf = "/apis/coordination.k8s.io/v1/namespaces/%s/leases/"

// behind returns the URL of a proxy at which front decides what reaches the server.
func behind(t *testing.T, server *kubeserver.Server, front func(w http.ResponseWriter, r *http.Request, next http.Handler)) string {
	next := kubectlProxy(t, server)
	next.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { front(w, r, &next) }))
	t.Cleanup(proxy.Close)
	return "k8s://shop?server=" + proxy.URL
}

// ownNamespace makes a namespace in which no other test tidies.
func ownNamespace(t *testing.T, server *kubeserver.Server, name string) {
	rbac := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + name
	server.Do(t, http.MethodPost, "/api/v1/namespaces", "metadata: {name: "+name+"}")
	server.Do(t, http.MethodPost, rbac+"/roles", "{metadata: {name: baton}, rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}]}")
	server.Do(t, http.MethodPost, rbac+"/rolebindings", "{metadata: {name: baton}, roleRef: {kind: Role, name: baton}, subjects: [{kind: ServiceAccount, name: baton, namespace: shop}]}")
	testserver.Eventually(t, "the Role is in force", func() bool {
		d, err := driver.Open(t.Context(), inNamespace(server.URL(), name))
		return err == nil && d.Close() == nil
	})
}

func inNamespace(url, name string) string { return strings.Replace(url, "//shop", "//"+name, 1) }

func slowUpdatesDoNotCostTheHold(t *testing.T, server *kubeserver.Server) {
	var updates atomic.Int64
	held := locktest.Lock(t, locktest.Open(t, behind(t, server, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && updates.Add(1) <= 3 {
			time.Sleep(2 * time.Second)
		}
		next.ServeHTTP(w, r)
	})), "slow")
	testserver.Eventually(t, "the slow updates are over", func() bool { return updates.Load() > 3 || held.Err() != nil })
	locktest.Unlock(t, held)
}

func throttlingIsWaitedOut(t *testing.T, server *kubeserver.Server) {
	var throttle atomic.Bool
	var until atomic.Int64
	throttle.Store(true)
	locker := locktest.Open(t, behind(t, server, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if early := time.Until(time.Unix(0, until.Load())); early > 0 {
			t.Errorf("%s %s came %v early", r.Method, r.URL, early)
		}
		if !throttle.Swap(false) {
			next.ServeHTTP(w, r)
			return
		}
		until.Store(time.Now().Add(time.Second).UnixNano())
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}), baton.TTL(time.Hour))
	throttle.Store(true)
	locktest.Unlock(t, locktest.Lock(t, locker, "throttled", baton.Wait(0)))
}

func stray401IsWaitedOut(t *testing.T, server *kubeserver.Server) {
	held := locktest.Lock(t, locktest.Open(t, server.URL()), "stray", baton.TTL(time.Hour))
	var strays atomic.Int64
	strays.Store(1) // at the start
	locker := locktest.Open(t, behind(t, server, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == "/readyz" || r.URL.RawQuery != "" || strays.Add(-1) < 0 {
			next.ServeHTTP(w, r)
			return
		}
		http.Error(w, `{"kind":"Status","message":"Unauthorized"}`, http.StatusUnauthorized)
	}), baton.TTL(time.Hour))
	strays.Store(3) // for the join
	waiter := locktest.QueueUp(t, locker, "stray")
	strays.Store(3)
	locktest.Unlock(t, held)
	waiter.Await(t)
}

func writeMayBeSentTwice(t *testing.T, server *kubeserver.Server) {
	locker := locktest.Open(t, behind(t, server, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet {
			body, _ := io.ReadAll(r.Body)
			first := r.Clone(r.Context())
			first.Body, r.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(httptest.NewRecorder(), first)
		}
		next.ServeHTTP(w, r)
	}), baton.TTL(time.Hour))
	for range 2 {
		locktest.Unlock(t, locktest.Lock(t, locker, "twice", baton.Wait(0)))
	}
}

func storedResultsAreNotDownloaded(t *testing.T, server *kubeserver.Server) {
	const size = 100_000
	ownNamespace(t, server, "results")
	store := locktest.Open(t, inNamespace(server.URL(), "results")).Driver().(driver.Responses)
	for i := range 20 {
		locktest.Must(t, store.SaveResponse(locktest.Context(t), fmt.Sprint(i), make([]byte, size), time.Hour))
	}
	var downloaded, lists atomic.Int64
	locker := locktest.Open(t, inNamespace(behind(t, server, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Set("Accept-Encoding", "identity")
		next.ServeHTTP(countingWriter{w, &downloaded}, r)
		if r.URL.Query().Has("labelSelector") {
			lists.Add(1)
		}
	}), "results"), baton.TTL(time.Hour))
	locktest.Lock(t, locker, "x")
	testserver.Eventually(t, "the client has looked for Leases to delete", func() bool { return lists.Load() >= 2 })
	if claims, err := locker.List(t.Context(), ""); err != nil || len(claims) != 1 || downloaded.Load() > size {
		t.Errorf("the list is %+v, %v, after %d bytes", claims, err, downloaded.Load())
	}
}

type countingWriter struct {
	http.ResponseWriter
	bytes *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.bytes.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

// The Leases without the label of their time are as the release f467d6f wrote them.
func commandsDeleteWhatOthersLeft(t *testing.T, server *kubeserver.Server) {
	ownNamespace(t, server, "litter")
	leases := fmt.Sprintf(leasesOf, "litter")
	create := func(name, labels, fields string) {
		server.Do(t, http.MethodPost, leases, `metadata: {name: baton-`+name+`, labels: {app.kubernetes.io/managed-by: baton`+labels+`},
			annotations: {baton/record: '{"format":1,"nonce":"n",`+fields+`}'}}`)
	}
	for i := range 20 {
		create(fmt.Sprint("lock-idle-a", i), `, baton/needed-until: "10"`, `"token":1`)
		create(fmt.Sprint("lock-idle-b", i), "", `"token":1`)
	}
	expires := time.Now().Add(time.Hour)
	create("response-live", "", fmt.Sprintf(`"value":"YQ==","expires":%d`, expires.UnixMicro()))
	testserver.Eventually(t, "the idle Leases are gone, and the response has its label", func() bool {
		command := locktest.Open(t, inNamespace(server.URL(), "litter"), baton.TTL(time.Hour))
		locktest.Unlock(t, locktest.Lock(t, command, "job"))
		locktest.Must(t, command.Close())
		left := server.Do(t, http.MethodGet, leases, "")
		return !strings.Contains(left, "lock-idle") && strings.Contains(left, fmt.Sprintf(`"baton/needed-until":"%d"`, expires.Unix()))
	})
}

func otherToolsLabelsStay(t *testing.T, server *kubeserver.Server) {
	held := locktest.Lock(t, locktest.Open(t, server.URL()), "labelled", baton.TTL(time.Hour))
	lease := fmt.Sprintf(leasesOf, "shop") + regexp.MustCompile(`baton-lock-labelled-\w+`).FindString(server.Leases(t))
	server.Do(t, http.MethodPut, lease, strings.NewReplacer(
		`"labels":{`, `"labels":{"team":"payments",`, `"annotations":{`, `"annotations":{"note":"keep me",`,
	).Replace(server.Do(t, http.MethodGet, lease, "")))
	locktest.QueueUp(t, locktest.Open(t, server.URL()), "labelled", baton.TTL(time.Hour))
	locktest.Unlock(t, held)
	if now := server.Do(t, http.MethodGet, lease, ""); !strings.Contains(now, `"team":"payments"`) || !strings.Contains(now, `"note":"keep me"`) {
		t.Errorf("the Lease is %s", now)
	}
}
