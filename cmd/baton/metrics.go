package main

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
	"github.com/spf13/cobra"

	"github.com/baton/baton/cmd/baton/internal/lastrun"
	"github.com/baton/baton/cmd/baton/internal/overview"
)

// scrapeTimeout is below Prometheus's default of 10 s, so that it learns of a store that hangs.
const scrapeTimeout = 8 * time.Second

func newMetrics() *cobra.Command {
	var listen string
	var jobs []string
	cmd := &cobra.Command{
		Use:   "metrics [PREFIX] [--job NAME]... [--listen ADDR]",
		Short: "Show a store's locks and jobs in Prometheus format",
		Long: `Print metrics of the locks whose names begin with PREFIX, or serve them at /metrics.

Locks are labelled with their group: the name up to its first slash or colon after
PREFIX. After 100 groups, the rest count as "(other)".`,
		Example: `  baton metrics
  baton metrics --job nightly --listen :9464`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("listen") && listen == "" {
				return usagef("--listen is empty; give an address such as :9464")
			}
			locker, err := openLocker(cmd)
			if err != nil {
				return err
			}
			defer func() { _ = locker.Close() }()
			exporter := &overview.Exporter{Driver: locker.Driver(), Prefix: strings.Join(args, ""), Jobs: map[string]*lastrun.Job{}, Label: oneLine}
			for _, name := range jobs {
				if name == "" {
					return usagef("--job is empty; give the name of a run with --once")
				}
				if err := refuseStrayCharacters("--job", name); err != nil {
					return err
				}
				if exporter.Jobs[name], err = openJob(locker, name, 0); err != nil {
					return err
				}
			}
			if listen != "" {
				return serveMetrics(cmd.Context(), exporter, listen)
			}
			return printMetrics(cmd, exporter)
		}),
	}
	cmd.Flags().StringArrayVar(&jobs, "job", nil, "also show the last run of \"baton run --once `NAME`\" (repeatable)")
	cmd.Flags().StringVar(&listen, "listen", "", "serve /metrics on this `ADDR`, such as :9464")
	return cmd
}

func printMetrics(cmd *cobra.Command, exporter *overview.Exporter) error {
	registry, failure := exporter.Scrape(cmd.Context())
	families, err := registry.Gather()
	for i := 0; i < len(families) && err == nil; i++ {
		_, err = expfmt.MetricFamilyToText(cmd.OutOrStdout(), families[i])
	}
	if err != nil {
		return err
	}
	return failure
}

func serveMetrics(ctx context.Context, exporter *overview.Exporter, addr string) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	listener, err := listenOn("--listen", addr)
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	var scraping sync.Mutex
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		scraping.Lock()
		ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
		defer cancel()
		registry, err := exporter.Scrape(ctx)
		scraping.Unlock()
		if err != nil {
			log.Warn("the scrape is incomplete", "error", messageOf(err))
		}
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute, WriteTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	log.Info("listening", "addr", listener.Addr())
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
