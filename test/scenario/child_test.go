package scenario

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/sqlguard"
)

const childEnv = "BATON_SCENARIO_CHILD"

// TestMain lets the test binary stand in for another program that uses baton.
func TestMain(m *testing.M) {
	if os.Getenv(childEnv) == "" {
		os.Exit(m.Run())
	}
	p := &program{url: os.Args[1], name: os.Args[2]}
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		order, file, _ := strings.Cut(in.Text(), " ")
		fmt.Println(outcome(p.obey(context.Background(), order, file)))
	}
}

// A program is the child's side. It answers each order with one line.
type program struct {
	url, name string
	lock      *baton.Lock
}

func (p *program) obey(ctx context.Context, order, file string) error {
	switch order {
	case "ping":
		return nil
	case "unlock":
		return p.lock.Unlock(ctx)
	case "write":
		return fencedWrite(ctx, file, p.name, p.lock.Token())
	}
	locker, err := baton.Open(ctx, p.url, baton.TTL(lease), baton.Wait(hangLimit))
	if err != nil {
		return err
	}
	switch order {
	case "lock":
		p.lock, err = locker.Lock(ctx, p.name)
	case "queue":
		go func() { _, _ = locker.Lock(ctx, p.name) }()
	case "count":
		err = locker.Do(ctx, p.name, func(context.Context) error { return increment(file) }, endless)
		err = errors.Join(err, locker.Close())
	}
	return err
}

func increment(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	n, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	return os.WriteFile(file, []byte(strconv.Itoa(n+1)), 0o600)
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, sqlguard.ErrStale):
		return "stale"
	case errors.Is(err, baton.ErrLost):
		return "lost"
	}
	return strconv.Quote(err.Error())
}

// A child is the test's side of a program.
type child struct {
	*exec.Cmd
	t       *testing.T
	orders  io.Writer
	answers *bufio.Scanner
}

func (s *site) child(t *testing.T) *child {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	c := &child{t: t, Cmd: new(testserver.Process).Command(t, self, s.store.URL(), t.Name())}
	c.Env, c.Stderr = append(os.Environ(), childEnv+"=1"), os.Stderr
	c.orders, err = c.StdinPipe()
	check(t, err)
	out, err := c.StdoutPipe()
	check(t, err)
	c.answers = bufio.NewScanner(out)
	check(t, c.Start())
	t.Cleanup(func() {
		_ = c.Process.Kill()
		_ = c.Wait()
	})
	return c
}

func (c *child) send(order string) {
	c.t.Helper()
	_, err := fmt.Fprintln(c.orders, order)
	check(c.t, err)
}

func (c *child) expect(want string) {
	c.t.Helper()
	if c.answers.Scan(); c.answers.Text() != want {
		c.t.Fatalf("the child answered %s, want %s", c.answers.Text(), want)
	}
}

func (c *child) do(order, want string) {
	c.t.Helper()
	c.send(order)
	c.expect(want)
}
