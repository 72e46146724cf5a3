package main

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/serve"
	"github.com/baton/baton/internal/storekit"
)

type serveFlags struct {
	socket, mode, owner string
	ttl                 time.Duration
}

func newServe() *cobra.Command {
	flags := serveFlags{ttl: defaultTTL}
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Serve locks to the clients for Python, Java and Node",
		Long: `Serve locks and once to a program in another language, on standard input and
output, until the input ends. The clients start this themselves. It ignores
SIGINT, SIGTERM and SIGHUP, so that holds last while the program shuts down.

With --socket it serves many programs. SIGINT or SIGTERM then makes it exit when
their holds have ended, and a second signal at once.`,
		Example:           `  baton serve --socket /run/baton/baton.sock --socket-mode 660`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			switch given := cmd.Flags().Changed; {
			case given("socket"):
				return flags.serveSocket(cmd)
			case given("socket-mode"):
				return usagef("--socket-mode needs --socket")
			}
			return flags.serveParent(cmd)
		}),
	}
	set := cmd.Flags()
	set.StringVar(&flags.socket, "socket", "", "listen on a Unix socket at this `path`")
	set.StringVar(&flags.mode, "socket-mode", "600", "the socket's permissions, in `octal`")
	durationVar(set, &flags.ttl, "ttl", "", "the lease of once, and of locks that name none")
	set.StringVar(&flags.owner, "owner", "", "the `label` of claims that name none (default host:pid)")
	return cmd
}

func (f *serveFlags) serveParent(cmd *cobra.Command) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		// Ignoring them would be inherited by a program that a store's client starts.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
	}
	server, err := f.open(cmd.Context(), cmd, os.Getppid())
	if err != nil {
		serve.Refuse(os.Stdout, hiddenError{err})
		return err
	}
	server.Serve(serve.Streams())
	return server.Close()
}

func (f *serveFlags) serveSocket(cmd *cobra.Command) error {
	mode, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(f.mode), "0o"), 8, 9)
	if err != nil {
		return usagef("--socket-mode must be octal, such as 660")
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills it, and its claims lapse
	listener, err := serve.Listen(f.socket, fs.FileMode(mode))
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	server, err := f.open(ctx, cmd, os.Getpid())
	if err != nil {
		return err
	}
	server.Accept(ctx, listener)
	return server.Close()
}

// open sits out the wait of a store that has just started, as baton.Open does.
func (f *serveFlags) open(ctx context.Context, cmd *cobra.Command, pid int) (*serve.Server, error) {
	store, err := storeURL(cmd)
	if err != nil {
		return nil, err
	}
	if err := refuseMemory(store); err != nil {
		return nil, err
	}
	if f.owner == "" {
		f.owner = ownerOf(pid)
	}
	d, err := openDriver(ctx, store)
	if err != nil {
		return nil, err
	}
	notice := &graceNotice{say: warn}
	server, err := serve.New(d, f.ttl, baton.Owner(f.owner), baton.Logger(slog.New(notice)))
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	if grace := storekit.OpeningGrace(d); grace != nil {
		notice.tell(grace)
		storekit.Pause(ctx, grace.Left)
	}
	return server, nil
}

// A hiddenError is an error for a client: it has no secrets, and a usage error is invalid.
type hiddenError struct{ err error }

func (e hiddenError) Error() string { return messageOf(e.err) }

func (e hiddenError) Unwrap() error {
	if exit, ok := errors.AsType[*exitError](e.err); ok && exit.code == exitUsage {
		return baton.ErrInvalid
	}
	return e.err
}
