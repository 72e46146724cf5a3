//go:build unix

package main

import (
	"os/user"
	"path/filepath"
	"testing"
)

func TestWithoutHOMETheLocalStoreIsInTheAccountsHome(t *testing.T) {
	t.Setenv("HOME", "")
	t.Setenv("XDG_STATE_HOME", "")
	account, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := stateDir(); err != nil || got != filepath.Join(account.HomeDir, ".local", "state") {
		t.Errorf("got %q, %v", got, err)
	}
}
