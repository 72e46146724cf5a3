// Package addresses_test opens real servers by the addresses that people have.
package addresses_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	_ "github.com/baton/baton/store/all"
)

// expectSame fails unless a lock taken at the address is busy at the usual URL.
func expectSame(t *testing.T, address, usual string) {
	t.Helper()
	name := rand.Text()
	for _, step := range []struct {
		address string
		want    error
	}{{address, nil}, {usual, baton.ErrBusy}} {
		locker, err := baton.Open(t.Context(), step.address)
		if err == nil {
			defer func() { _ = locker.Close() }()
			_, err = locker.TryLock(t.Context(), name)
		}
		if !errors.Is(err, step.want) {
			t.Errorf("%q: got %v, want %v", step.address, err, step.want)
			return
		}
	}
}

// expectError fails unless opening gives an error of this class with the text in it.
func expectError(t *testing.T, address string, class error, text string) {
	t.Helper()
	if err := tryOpen(t.Context(), address); !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		t.Errorf("%q: got %v, want %v with %q", address, err, class, text)
	}
}

func tryOpen(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	locker, err := baton.Open(ctx, address)
	if err != nil {
		return err
	}
	return locker.Close()
}

// tool runs a store's own client, without the user's settings, and returns all that it prints.
func tool(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testserver.Program(t, program), args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=/usr/bin:/bin"}
	out, _ := cmd.CombinedOutput() // a failure shows in the output
	return strings.TrimSpace(string(out))
}

func execute(t *testing.T, s *testserver.Store, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if err := s.Execute(statement); err != nil {
			t.Fatal(err)
		}
	}
}

// placeholders fills in where a server is, and the files of its certificate and of another.
func placeholders(addr string, server, other testserver.Identity, more ...string) func(string) string {
	return strings.NewReplacer(append(more, "{addr}", addr, "{port}", testserver.Port(addr),
		"{ca}", server.Cert, "{other}", other.Cert, "{other key}", other.Key)...).Replace
}

func identities(t *testing.T) (server, other testserver.Identity) {
	return testserver.NewIdentity(t, "server.test"), testserver.NewIdentity(t, "other.test")
}

// expectOwnTLSParams checks the parameters that all stores share. The URL ends in
// ? or &, and its server has a certificate from identities.
func expectOwnTLSParams(t *testing.T, url, usual string, server, other testserver.Identity) {
	t.Helper()
	expectSame(t, url+"tls_ca="+server.Cert, usual)
	expectSame(t, url+"tls_ca="+server.Cert+"&tls_server_name=server.test", usual)
	expectError(t, url+"tls_server_name=server.test", baton.ErrRefused, "certificate")
	expectError(t, url+"tls_ca="+other.Cert, baton.ErrRefused, "certificate")
	expectError(t, url+"tls_ca="+server.Cert+"&tls_server_name=other.test", baton.ErrRefused, "certificate")
}
