package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/runonce"
	"github.com/baton/baton/otelbaton"
)

const (
	healthTimeout  = 2 * time.Second
	monitorTimeout = 30 * time.Second
)

// A Monitor gathers a Proxy's metrics, and serves them and its health checks.
type Monitor struct {
	registry *prometheus.Registry
	meters   *metric.MeterProvider
	requests *prometheus.CounterVec
}

// NewMonitor returns a Monitor with a registry of its own.
func NewMonitor() (*Monitor, error) {
	m := &Monitor{registry: prometheus.NewRegistry(), requests: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "baton_proxy_requests_total", Help: "Requests that the proxy has answered.",
	}, []string{"code", "method"})}
	m.registry.MustRegister(m.requests, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(m.registry),
		otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	m.meters = metric.NewMeterProvider(metric.WithReader(exporter))
	return m, nil
}

// Observe returns the option that makes a Locker report to m.
func (m *Monitor) Observe() baton.Option {
	return otelbaton.Observe(otelbaton.MeterProvider(m.meters))
}

// Count is middleware that counts answers.
func (m *Monitor) Count(next http.Handler) http.Handler {
	return promhttp.InstrumentHandlerCounter(m.requests, next)
}

// Start serves /metrics and three checks until stop is called. The proxy is live while it
// answers, and ready until it is leaving: in an outage of the store it still passes unguarded
// requests. It is healthy while it is ready, both stores answer and responses can be kept.
func (m *Monitor) Start(leaving context.Context, l net.Listener, locks driver.Driver, responses driver.Responses) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	for _, path := range []string{"/livez", "/readyz", "/healthz"} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case path != "/livez" && leaving.Err() != nil:
				http.Error(w, "draining", http.StatusServiceUnavailable)
			case path == "/healthz" && probe(r.Context(), locks, responses) != nil:
				http.Error(w, "store unavailable", http.StatusServiceUnavailable)
			default:
				_, _ = fmt.Fprintln(w, "ok")
			}
		})
	}
	server := &http.Server{Handler: mux, ReadTimeout: monitorTimeout, WriteTimeout: monitorTimeout, IdleTimeout: idleTimeout}
	go func() { _ = server.Serve(l) }()
	return func() { _ = server.Close() }
}

func probe(ctx context.Context, locks driver.Driver, responses driver.Responses) error {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	_, listErr := locks.List(ctx, driver.Query{Prefix: "idempotent/health", Exact: true})
	_, loadErr := responses.LoadResponse(ctx, "health")
	return errors.Join(listErr, loadErr, runonce.Probe(ctx, responses))
}
