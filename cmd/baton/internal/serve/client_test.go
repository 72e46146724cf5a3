package serve

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/store/memstore"
)

const testTTL = 10 * time.Second

// A fixture is a server on a store in memory, in a synctest bubble.
type fixture struct {
	t      *testing.T
	server *Server
}

func bubble(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		server, err := New(memstore.New(), testTTL, baton.Owner("tester"))
		locktest.Must(t, err)
		t.Cleanup(func() { _ = server.Close() })
		test(t, fixture{t, server})
	})
}

// claims lists the store as "name:state" words.
func (f fixture) claims() string {
	synctest.Wait()
	claims, err := f.server.locker.List(f.t.Context(), "")
	locktest.Must(f.t, err)
	var words []string
	for _, c := range claims {
		words = append(words, c.Name+":"+c.State)
	}
	return strings.Join(words, " ")
}

func (f fixture) expectClaims(want string) {
	f.t.Helper()
	if got := f.claims(); got != want {
		f.t.Fatalf("the store has %.200q, want %q", got, want)
	}
}

// A client has a connection with no buffer, so the server's writes block until it reads.
type client struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

func (f fixture) connect() *client { return f.connectUntil(context.Background()) }

// connectUntil connects to a server that begins to drain when ctx ends.
func (f fixture) connectUntil(ctx context.Context) *client {
	near, far := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.server.serveSocket(ctx, far)
	}()
	f.t.Cleanup(func() {
		_ = near.Close()
		<-done
	})
	c := &client{near, f.t, bufio.NewReader(near)}
	c.expect("hello 0 version=1 ")
	return c
}

func (c *client) send(format string, args ...any) *client {
	c.t.Helper()
	_, err := io.WriteString(c, fmt.Sprintf(format, args...)+"\n")
	locktest.Must(c.t, err)
	return c
}

// expect reads a line that must begin with prefix. It passes over renewals unless it is asked for one.
func (c *client) expect(prefix string) answer {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Hour))
	for {
		text, err := c.in.ReadString('\n')
		switch {
		case err != nil:
			c.t.Fatalf("got %v, want %q", err, prefix)
		case strings.HasPrefix(text, prefix):
			return answer{text}
		case !strings.HasPrefix(text, "renewed "):
			c.t.Fatalf("got %.300q, want %q", text, prefix)
		}
	}
}

type answer struct{ raw string }

func (a answer) get(key string) string {
	for _, f := range parse(a.raw).fields {
		if f.key == key {
			return f.value
		}
	}
	return ""
}
