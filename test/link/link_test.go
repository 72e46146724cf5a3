package link

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/testserver"
)

// linked returns a Link, and the two ends of one connection through it.
func linked(t *testing.T, scheme string) (link *Link, client, server net.Conn) {
	t.Helper()
	t.Parallel()
	addr := testserver.Addr(t)
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	link = New(t, &testserver.Store{Addrs: []string{addr}, URLFor: func(a []string) string { return scheme + a[0] }})
	if client, err = net.Dial("tcp", strings.TrimPrefix(link.URL(), scheme)); err != nil {
		t.Fatal(err)
	}
	if server, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	say(t, client, "hello")
	hear(t, server, "hello")
	say(t, server, "hello")
	hear(t, client, "hello")
	return link, client, server
}

func say(t *testing.T, c net.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		t.Fatal(err)
	}
}

func hear(t *testing.T, c net.Conn, want string) {
	t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Minute))
	got := make([]byte, len(want))
	if _, err := io.ReadFull(c, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func hearError(t *testing.T, c net.Conn, within time.Duration, want error) {
	t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(within))
	if n, err := c.Read(make([]byte, 1)); !errors.Is(err, want) {
		t.Fatalf("read %d bytes, %v; want %v", n, err, want)
	}
}

func TestLinkDropHidesDataAndCloseUntilHeal(t *testing.T) {
	link, client, server := linked(t, "")
	link.Drop()
	say(t, client, "late")
	_ = client.Close()
	hearError(t, server, 200*time.Millisecond, os.ErrDeadlineExceeded)
	link.Heal()
	hear(t, server, "late")
	hearError(t, server, time.Minute, io.EOF)
}

func TestLinkLosesReplies(t *testing.T) {
	link, client, server := linked(t, "")
	link.DropReplies()
	say(t, client, "request")
	hear(t, server, "request")
	say(t, server, "reply")
	link.Reset()
	link.Heal()
	hearError(t, client, time.Minute, io.EOF)
	testserver.Eventually(t, "no connection is open", func() bool { return link.Conns() == 0 })
}

func TestLinkDelays(t *testing.T) {
	link, client, server := linked(t, "")
	link.Delay(0, 200*time.Millisecond)
	sent := time.Now()
	say(t, server, "reply")
	hear(t, client, "reply")
	if took := time.Since(sent); took < 200*time.Millisecond {
		t.Errorf("the reply took only %v", took)
	}
}

func TestLinkTranslatesTheNodesThatRedisNames(t *testing.T) {
	link, client, server := linked(t, "redis+cluster://")
	own := server.LocalAddr().String()
	reply := "-MOVED 1 127.0.0.1:P\r\n127.0.0.1\r\n:P\r\n127.0.0.1\r\n$5\r\nP\r\n127.0.0.1\r\n$4\r\nport\r\n$5\r\nP\r\n$4\r\nport\r\n:P\r\n127.0.0.1 P"
	number := "\r\n:" + testserver.Port(own) + "\r\n"
	say(t, server, strings.ReplaceAll(reply, "P", testserver.Port(own))+number)
	hear(t, client, strings.ReplaceAll(reply, "P", testserver.Port(link.Addr(own)))+number)
}
