package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/baton/baton/examples/internal/shopper"
)

// A fleet is the shop's processes. They share a directory, and so the SQLite
// files that the shop makes there.
type fleet struct {
	program, dir string
	args         []string
	running      []*exec.Cmd
}

func newFleet(ctx context.Context, dir, store string) (*fleet, error) {
	f := &fleet{program: filepath.Join(dir, "shop"), dir: dir, args: []string{"--listen=127.0.0.1:0"}}
	if strings.HasPrefix(strings.ToLower(strings.TrimSpace(store)), "memory:") {
		return nil, errors.New("three processes cannot share a memory store; name another, or none for SQLite")
	}
	if store != "" {
		f.args = append(f.args, "--store="+store)
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", f.program, "github.com/baton/baton/examples/shop")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the shop: %w\n%s", err, output)
	}
	return f, nil
}

// start returns the URLs of n new instances, once they listen.
func (f *fleet) start(ctx context.Context, n int, args []string) ([]string, error) {
	urls := make([]string, n)
	for i := range urls {
		var log bytes.Buffer
		cmd := exec.CommandContext(ctx, f.program, append(args, f.args...)...)
		cmd.Dir, cmd.Stderr = f.dir, &log
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return nil, err
		}
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		f.running = append(f.running, cmd)
		if _, err := fmt.Fscanf(stdout, "listening on %s\n", &urls[i]); err != nil {
			f.stop()
			return nil, fmt.Errorf("the shop did not start: %s", bytes.TrimSpace(log.Bytes()))
		}
	}
	return urls, nil
}

func (f *fleet) stop() {
	shopper.HangUp()
	for _, cmd := range f.running {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	}
	f.running = nil
}
