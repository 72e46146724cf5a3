package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/baton/baton"
	"github.com/baton/baton/cmd/baton/internal/nestedrun"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/opening"
	"github.com/baton/baton/internal/storekit"
	_ "github.com/baton/baton/store/all"
)

// openTimeout is how long a subcommand that does not wait gives a store to let it in.
const openTimeout = opening.Timeout

// openLocker connects to the store that the user chose.
func openLocker(cmd *cobra.Command, defaults ...baton.Option) (*baton.Locker, error) {
	store, err := storeURL(cmd)
	if err != nil {
		return nil, err
	}
	d, err := openDriver(cmd.Context(), store)
	if err != nil {
		return nil, err
	}
	return newLocker(d, defaults...)
}

// openDriver is openWithin for a subcommand that does not wait.
func openDriver(ctx context.Context, store string) (driver.Driver, error) {
	return openWithin(ctx, store, time.Now().Add(openTimeout), warn)
}

// openWithin is used in place of baton.Open, which would make every subcommand sit
// out the wait of a store that has just started. It waits for a store that says
// "not now" until the limit, if there is one, and says why.
func openWithin(ctx context.Context, store string, limit time.Time, say func(string)) (driver.Driver, error) {
	// These clients log to stderr, which belongs to the user's command.
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{}) // fails only for nil
	ctx, err := withPassword(ctx, store)
	if err != nil {
		return nil, err
	}
	tell := func(why error) { say("waiting for the store: " + why.Error()) }
	d, err := driver.Open(opening.With(ctx, opening.Patience{Until: limit, Tell: tell}), store)
	if err != nil {
		return nil, fmt.Errorf("open: %w", storekit.GiveUp(err))
	}
	return d, nil
}

// newLocker closes the driver if an option is bad.
func newLocker(d driver.Driver, defaults ...baton.Option) (*baton.Locker, error) {
	locker, err := baton.New(d, defaults...)
	if err != nil {
		_ = d.Close()
	}
	return locker, err
}

// maxStoreFile is far above any URL, and keeps a wrong path from being read whole.
const maxStoreFile = 64 << 10

// storeURL returns the store that the user named, else that of the enclosing
// run, else the local one.
func storeURL(cmd *cobra.Command) (string, error) {
	store, err := namedStore(cmd)
	if err == nil && store == "" {
		if store, err = nestedrun.OuterStore(cmd.Context()); err != nil {
			err = usagef("%w; name a store with --store or BATON_STORE", err)
		}
	}
	switch {
	case err != nil:
		return "", err
	case store == "":
		warn("no store named: the lock covers only this user on this machine (set BATON_STORE to a URL, or to local)")
	case !strings.EqualFold(store, "local"):
		return store, choosePassword(cmd, store)
	}
	path, err := localPath()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return "", fmt.Errorf("local %w: %w", baton.ErrRefused, err)
	}
	return sqliteURL(path), choosePassword(cmd, sqliteURL(path))
}

// namedStore reads the flags, else the variables. It is empty if none is set.
func namedStore(cmd *cobra.Command) (string, error) {
	flag, fileFlag := cmd.Flag("store"), cmd.Flag("store-file")
	store, file := strings.TrimSpace(os.Getenv("BATON_STORE")), os.Getenv("BATON_STORE_FILE")
	switch {
	case flag.Changed && fileFlag.Changed:
		return "", usagef("use --store or --store-file, not both")
	case flag.Changed:
		if store = strings.TrimSpace(flag.Value.String()); store == "" {
			// Most likely an unset variable: a local lock would exclude no other host.
			return "", usagef(`--store is empty; give a URL or "local"`)
		}
	case fileFlag.Changed:
		return readStoreFile("--store-file", fileFlag.Value.String())
	case store != "" && file != "":
		return "", usagef("set BATON_STORE or BATON_STORE_FILE, not both")
	case file != "":
		return readStoreFile("BATON_STORE_FILE", file)
	case store == "":
		for _, variable := range []string{"BATON_STORE", "BATON_STORE_FILE"} {
			if _, set := os.LookupEnv(variable); set {
				return "", usagef(`%s is set but empty, as from a missing secret; name a store, or set BATON_STORE to "local"`, variable)
			}
		}
	}
	return store, nil
}

// readStoreFile names the source and not the path, which may be a URL by mistake.
func readStoreFile(source, path string) (string, error) {
	var content []byte
	file, err := os.Open(path)
	if err == nil {
		defer func() { _ = file.Close() }()
		content, err = io.ReadAll(io.LimitReader(file, maxStoreFile))
	}
	if err != nil {
		return "", usagef("cannot read the file that %s names: %w", source, errors.Unwrap(err))
	}
	store := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if store == "" || len(content) == maxStoreFile || strings.Contains(store, "\n") {
		return "", usagef("the file that %s names must have one line: the store's URL", source)
	}
	return store, nil
}

func refuseMemory(store string) error {
	if strings.HasPrefix(strings.ToLower(store), "memory:") {
		return usagef(`a lock in memory would exclude no other process; use the store "local"`)
	}
	return nil
}

func isLocal(store string) bool {
	path, err := localPath()
	return err == nil && store == sqliteURL(path)
}

func sqliteURL(path string) string {
	return (&url.URL{Scheme: "sqlite", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}

func localPath() (string, error) {
	dir, err := stateDir()
	return filepath.Join(dir, "baton", "locks.db"), err
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	if runtime.GOOS == "windows" {
		return os.UserCacheDir() // %LocalAppData%
	}
	home, err := os.UserHomeDir()
	if err != nil { // no $HOME, as under systemd
		account, lookupErr := user.Current()
		if lookupErr != nil || account.HomeDir == "" {
			return "", fmt.Errorf("%w, and the account has no home folder; set XDG_STATE_HOME or BATON_STORE", err)
		}
		home = account.HomeDir
	}
	return filepath.Abs(filepath.Join(home, ".local", "state"))
}
