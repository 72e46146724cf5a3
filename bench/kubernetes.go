//go:build linux && clientgo

package bench

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/store/kubestore"
)

// retryPeriod is the usual one of client-go's leaderelection.
const retryPeriod = 2 * time.Second

func init() { onKubernetes = (*suite).kubernetes }

func (s *suite) kubernetes(t testing.TB) {
	server := kubeserver.New(t)
	config := &rest.Config{
		Host: "https://" + server.Addrs[0], BearerTokenFile: server.TokenFile, TLSClientConfig: rest.TLSClientConfig{CAFile: server.Authority},
	}
	s.countRequests(t, config)

	own, peers := make([]float64, 3*s.repeats), make([]float64, 3*s.repeats)
	for i := range own {
		// The steps down are spread evenly over the peer's period.
		name, after := "leader-"+strconv.Itoa(i), time.Second+retryPeriod*time.Duration(i)/time.Duration(len(own))
		own[i] = float64(stepDown(t, after, batonCandidate(t, server.URL(), name)))
		peers[i] = float64(stepDown(t, after, clientGoCandidate(t, config, name)))
	}
	mine, theirs := quantile(own, 0.5), quantile(peers, 0.5)
	s.note("kubernetes", "A leader that steps down is replaced in %s, and in %s with client-go's `leaderelection`.", duration(mine), duration(theirs))
	s.verdicts = append(s.verdicts, verdict{"kubernetes, leader", "time to replace a leader against client-go", mine / theirs, 0.1, times, false})
}

type countingTransport struct {
	http.RoundTripper
	requests atomic.Int64
}

func (c *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.RoundTripper.RoundTrip(r)
}

// countRequests uses each name once, which costs the most.
func (s *suite) countRequests(t testing.TB, config *rest.Config) {
	transport, err := rest.TransportFor(config)
	must(t, err)
	counted := &countingTransport{RoundTripper: transport}
	store := kubestore.New(&http.Client{Transport: counted}, config.Host, kubeserver.Namespace)
	defer func() { must(t, store.Close()) }()
	locker, err := baton.New(store)
	must(t, err)
	defer func() { must(t, locker.Close()) }()
	var requests, took []float64
	for i := range 50 {
		before, began := counted.requests.Load(), time.Now()
		must(t, locker.Do(t.Context(), "job-"+strconv.Itoa(i), func(context.Context) error { return nil }))
		requests, took = append(requests, float64(counted.requests.Load()-before)), append(took, float64(time.Since(began)))
	}
	s.note("kubernetes", "A lock and unlock of a new name take %.0f requests and %s.", quantile(requests, 0.5), duration(quantile(took, 0.5)))
	s.verdicts = append(s.verdicts, verdict{"kubernetes, leader", "requests/cycle", quantile(requests, 0.5), 3, whole, false})
}

// A candidate stands for election on a client of its own, until ctx ends.
type candidate func(ctx context.Context, id string, elected func())

// stepDown returns how long a second candidate takes to lead, when the first steps
// down after it has waited for a while.
func stepDown(t testing.TB, after time.Duration, stand candidate) time.Duration {
	var candidates sync.WaitGroup
	defer candidates.Wait()
	all, endAll := context.WithTimeout(t.Context(), time.Minute)
	defer endAll()
	elected := make(chan string, 2)
	enter := func(ctx context.Context, id string) {
		candidates.Go(func() { stand(ctx, id, func() { elected <- id }) })
	}
	await := func(id string) {
		select {
		case got := <-elected:
			if got != id {
				t.Fatalf("the %s candidate leads in place of the %s", got, id)
			}
		case <-all.Done():
			t.Fatalf("the %s candidate was not elected", id)
		}
	}
	term, endTerm := context.WithCancel(all)
	defer endTerm()
	enter(term, "first")
	await("first")
	enter(all, "second")
	time.Sleep(after)
	if len(elected) > 0 {
		t.Fatal(errOverlap)
	}
	began := time.Now()
	endTerm()
	await("second")
	return time.Since(began)
}

func batonCandidate(t testing.TB, url, name string) candidate {
	return func(ctx context.Context, id string, elected func()) {
		locker, err := baton.Open(ctx, url, baton.Owner(id))
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = locker.Close() }()
		_ = locker.Lead(ctx, name, func(ctx context.Context) error { // it ends with ctx
			elected()
			<-ctx.Done()
			return nil
		})
	}
}

func clientGoCandidate(t testing.TB, config *rest.Config, name string) candidate {
	return func(ctx context.Context, id string, elected func()) {
		leases, err := coordination.NewForConfig(config)
		if err != nil {
			t.Error(err)
			return
		}
		leaderelection.RunOrDie(klog.NewContext(ctx, klog.Logger{}), leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: kubeserver.Namespace, Name: name},
				Client:    leases, LockConfig: resourcelock.ResourceLockConfig{Identity: id},
			},
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { elected() }, OnStoppedLeading: func() {}},
		})
	}
}
