package main

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/proxy"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/idempotent"
)

func newProxy() *cobra.Command {
	var f proxyFlags
	cmd := &cobra.Command{
		Use:   "proxy --listen ADDR --upstream URL --caller header:NAME|cookie:NAME|none [--dedupe PATH]...",
		Short: "Keep duplicate requests from an HTTP service",
		Long: `Proxy stands in front of an HTTP service and lets each request through once.

A POST or PATCH with an Idempotency-Key header is forwarded once, and later
copies get the first response. Under a --dedupe path the same holds, for a few
seconds, for equal requests without that header. All else passes through.

If the upstream may have acted but did not answer, a retry gets the same 502 or
504 and is not forwarded, unless --retry-unanswered is given.`,
		Example: `  baton proxy --listen :8080 --upstream http://127.0.0.1:3000 --caller header:Authorization
  baton proxy --listen :8080 --upstream http://127.0.0.1:3000 --caller cookie:JSESSIONID \
    --dedupe /createOrder --store redis://localhost:6379 --metrics 127.0.0.1:9090`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error { return serveProxy(cmd, &f) }),
	}
	f.define(cmd)
	return cmd
}

func serveProxy(cmd *cobra.Command, f *proxyFlags) error {
	config, err := f.config()
	if err != nil {
		return err
	}
	config.Log = slog.New(slog.NewTextHandler(os.Stderr, nil))
	monitor, err := proxy.NewMonitor()
	if err != nil {
		return err
	}
	locker, err := openLocker(cmd, baton.TTL(f.ttl), baton.Logger(config.Log), monitor.Observe())
	if err != nil {
		return err
	}
	defer func() { _ = locker.Close() }()
	keeper := locker
	if f.responses != "" {
		if keeper, err = open(cmd.Context(), f.responses); err != nil {
			return err
		}
		defer func() { _ = keeper.Close() }()
	}
	responses, ok := keeper.Driver().(driver.Responses)
	if !ok {
		return usagef("this store cannot keep responses; give --responses the URL of SQLite, Redis, PostgreSQL or MySQL")
	}
	config.Options = append(config.Options, idempotent.Responses(responses))
	p, err := proxy.New(locker, config)
	if err != nil {
		return err
	}

	draining, cutOff, stop := proxySignals(f.drain)
	defer stop()
	listener, err := proxyListen("--listen", f.listen)
	if err != nil {
		return err
	}
	where := []any{"addr", listener.Addr()}
	if f.metrics != "" {
		l, err := proxyListen("--metrics", f.metrics)
		if err != nil {
			return err
		}
		defer monitor.Start(draining, l, locker.Driver(), responses)()
		where = append(where, "metrics", l.Addr())
	}
	config.Log.Info("listening", where...)
	return p.Serve(draining, cutOff, listener, monitor.Count)
}

func proxyListen(flag, addr string) (*net.TCPListener, error) {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, usagef("%s: %w", flag, err)
	}
	return l.(*net.TCPListener), nil
}

// proxySignals returns a context that ends at the first SIGTERM or SIGINT, and
// one that ends at the second, or when the drain's time is up.
func proxySignals(drain time.Duration) (draining, cutOff context.Context, stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	cutOff, stop = context.WithCancel(context.Background())
	draining, begin := context.WithCancel(cutOff)
	go func() {
		defer stop()
		select {
		case <-signals:
		case <-cutOff.Done():
		}
		begin()
		select {
		case <-signals:
		case <-time.After(drain):
		case <-cutOff.Done():
		}
	}()
	return draining, cutOff, stop
}
