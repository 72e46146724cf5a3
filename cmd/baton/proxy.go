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
	"github.com/baton/baton/internal/storekit"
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

If the upstream may have acted but did not answer, answered 504, or the proxy died
meanwhile, a retry gets 502 or 504 and is not forwarded, unless --retry-unanswered
is given.`,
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
	config, err := f.config(cmd.Flags().Changed)
	if err != nil {
		return err
	}
	config.Log = slog.New(slog.NewTextHandler(os.Stderr, nil))
	if cmd.Flags().Changed("log") {
		log, err := openJournal(f.logFile)
		if err != nil {
			return err
		}
		config.Record = func(e proxy.LogEntry) { writeLine(log, e) }
	}
	monitor, err := proxy.NewMonitor()
	if err != nil {
		return err
	}
	locker, err := openLocker(cmd, baton.TTL(f.ttl), baton.Logger(config.Log), monitor.Observe())
	if err != nil {
		return err
	}
	defer func() { _ = locker.Close() }()
	responses, closeResponses, err := openResponses(cmd.Context(), locker, f.responses)
	if err != nil {
		return err
	}
	defer closeResponses()
	if f.responses != "" { // otherwise they travel with the lock
		config.Options = append(config.Options, idempotent.Responses(responses))
	}
	p, err := proxy.New(locker, config)
	if err != nil {
		return err
	}

	if grace := storekit.OpeningGrace(locker.Driver()); grace != nil { // or its first requests would fail
		config.Log.Warn("waiting for the store", "error", grace)
		time.Sleep(grace.Left)
	}

	stages, stop := proxySignals(f.drainDelay, f.drain)
	defer stop()
	listener, err := listenOn("--listen", f.listen)
	if err != nil {
		return err
	}
	where := []any{"addr", listener.Addr()}
	if f.metrics != "" {
		l, err := listenOn("--metrics", f.metrics)
		if err != nil {
			return err
		}
		defer monitor.Start(stages.Leaving, l, locker.Driver(), responses)()
		where = append(where, "metrics", l.Addr())
	}
	config.Log.Info("listening", where...)
	return p.Serve(stages, listener, monitor.Count)
}

func listenOn(flag, addr string) (*net.TCPListener, error) {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, usagef("%s: %w", flag, err)
	}
	return l.(*net.TCPListener), nil
}

// openResponses opens the store of --responses. Without a URL it is the Locker's.
func openResponses(ctx context.Context, locker *baton.Locker, url string) (_ driver.Responses, closeStore func(), err error) {
	keeper, closeStore := locker.Driver(), func() {}
	if url != "" {
		if keeper, err = openDriver(ctx, url); err != nil {
			return nil, nil, err
		}
		closeStore = func() { _ = keeper.Close() }
	}
	responses, ok := keeper.(driver.Responses)
	if !ok {
		closeStore()
		return nil, nil, usagef("this store cannot keep responses; give --responses the URL of SQLite, Redis, PostgreSQL or MySQL")
	}
	return responses, closeStore, nil
}

// proxySignals begins to stop at the first SIGTERM or SIGINT, and cuts off at the second.
// SIGINT has no delay, since it comes from a person and not from a scheduler.
func proxySignals(delay, drain time.Duration) (stages proxy.Stages, stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	var leave, beginDrain context.CancelFunc
	stages.CutOff, stop = context.WithCancel(context.Background())
	stages.Draining, beginDrain = context.WithCancel(stages.CutOff)
	stages.Leaving, leave = context.WithCancel(stages.Draining)
	go func() {
		defer stop()
		select {
		case sig := <-signals:
			if sig == os.Interrupt {
				delay = 0
			}
		case <-stages.CutOff.Done():
		}
		leave()
		defer time.AfterFunc(delay, beginDrain).Stop()
		select {
		case <-signals:
		case <-time.After(delay + drain):
		case <-stages.CutOff.Done():
		}
	}()
	return stages, stop
}
