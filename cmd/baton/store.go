package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"
	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	_ "github.com/baton/baton/store/all"
	"github.com/spf13/cobra"
)

// openLocker connects to the store that the user chose.
func openLocker(cmd *cobra.Command, defaults ...baton.Option) (*baton.Locker, error) {
	store, err := storeURL(cmd)
	if err != nil {
		return nil, err
	}
	return open(cmd.Context(), store, defaults...)
}

func open(ctx context.Context, store string, defaults ...baton.Option) (*baton.Locker, error) {
	// These clients log to stderr, which belongs to the user's command.
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{}) // fails only for nil
	return baton.Open(ctx, store, defaults...)
}

// storeURL returns --store, else $BATON_STORE, else the local store.
func storeURL(cmd *cobra.Command) (string, error) {
	flag := cmd.Flag("store")
	store := os.Getenv("BATON_STORE")
	if flag.Changed {
		store = flag.Value.String()
	}
	switch store = strings.TrimSpace(store); {
	case store == "" && flag.Changed:
		// Most likely an unset variable: a local lock would exclude no other host.
		return "", usagef(`--store is empty; give a URL or "local"`)
	case store == "":
		warn("no store named: the lock covers only this user on this machine (set BATON_STORE to a URL, or to local)")
	case !strings.EqualFold(store, "local"):
		return store, nil
	}
	return localURL()
}

func localURL() (string, error) {
	dir, err := stateDir()
	if err == nil {
		dir = filepath.Join(dir, "baton")
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return "", fmt.Errorf("local %w: %w", driver.ErrRefused, err)
	}
	path := filepath.ToSlash(filepath.Join(dir, "locks.db"))
	return (&url.URL{Scheme: "sqlite", Path: "/" + strings.TrimPrefix(path, "/")}).String(), nil
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	if runtime.GOOS == "windows" {
		return os.UserCacheDir() // %LocalAppData%
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Abs(filepath.Join(home, ".local", "state"))
}
