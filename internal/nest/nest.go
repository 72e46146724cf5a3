// Package nest lets a "baton run" re-enter the hold of one that it runs under.
//
// The outer one listens on a local socket and puts a key to it in its command's
// environment. An inner one stays connected while it uses the hold. So the outer
// knows when the last user has left, the inner learns when the hold ends, and a
// key that has outlived its hold counts for nothing.
package nest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// variable holds the keys of the enclosing runs, innermost first.
const variable = "BATON_HELD"

// A Hold is what an outer run tells an inner one.
type Hold struct {
	Store string // from Fingerprint
	Name  string
	Mode  string
	Token int64
	Owner string
	Lost  bool
}

// Fingerprint stands for a store's URL, which may have a password in it.
func Fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:10])
}

// address does not give the key away, since other users can see it.
func address(key string) string {
	name := "baton-" + Fingerprint(key)
	if runtime.GOOS == "linux" {
		return "@" + name // needs no file
	}
	return filepath.Join(os.TempDir(), name)
}

// A Host offers a hold to inner runs.
type Host struct {
	key      string
	listener net.Listener
	closed   context.Context
	close    context.CancelFunc
	serving  sync.WaitGroup

	mu       sync.Mutex
	guests   int
	draining bool
	empty    chan struct{} // closed when draining and without guests
}

// Listen opens the socket. Inner runs are answered from Offer on.
func Listen() (*Host, error) {
	h := &Host{key: rand.Text(), empty: make(chan struct{})}
	var err error
	if h.listener, err = net.Listen("unix", address(h.key)); err != nil {
		return nil, fmt.Errorf("listen for nested runs: %w", err)
	}
	h.closed, h.close = context.WithCancel(context.Background())
	return h, nil
}

// Env returns the variable that the command needs, as NAME=value.
func (h *Host) Env() string {
	return strings.TrimSpace(variable + "=" + h.key + " " + os.Getenv(variable))
}

// Offer admits inner runs to the hold, which is lost when ctx ends.
func (h *Host) Offer(ctx context.Context, hold Hold) {
	h.serving.Go(func() {
		for {
			conn, err := h.listener.Accept()
			if err != nil {
				return
			}
			h.serving.Go(func() { h.serve(ctx, conn, hold) })
		}
	})
}

func (h *Host) serve(ctx context.Context, conn net.Conn, hold Hold) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(h.closed, func() { _ = conn.Close() })()
	key := make([]byte, len(h.key))
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadFull(conn, key); err != nil || string(key) != h.key || !h.count(+1) {
		return
	}
	defer h.count(-1)
	_ = conn.SetReadDeadline(time.Time{})
	hold.Lost = ctx.Err() != nil
	if json.NewEncoder(conn).Encode(hold) == nil {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, _ = io.Copy(io.Discard, conn)
	}
}

// count reports false once the hold is on its way out. A run that is nested in
// a guest is still let in, or it would wait for the guest that waits for it.
func (h *Host) count(change int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draining && h.guests == 0 {
		return false
	}
	if h.guests += change; h.draining && h.guests == 0 {
		close(h.empty)
	}
	return true
}

// Drain is called once, when the command has ended. The channel is closed when
// no inner run uses the hold; none is admitted after that.
func (h *Host) Drain() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draining = true; h.guests == 0 {
		close(h.empty)
	}
	return h.empty
}

// Close ends the hold for every inner run.
func (h *Host) Close() {
	h.close()
	_ = h.listener.Close()
	h.serving.Wait()
}

// A Guest uses the hold of an outer run, and keeps it from being released.
type Guest struct {
	Hold
	conn *net.UnixConn
}

// Join connects to the enclosing runs that hold name, innermost first.
func Join(ctx context.Context, name string) []*Guest {
	var guests []*Guest
	for _, key := range strings.Fields(os.Getenv(variable)) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", address(key))
		if err != nil {
			continue
		}
		g := &Guest{conn: conn.(*net.UnixConn)}
		stop := context.AfterFunc(ctx, g.Leave)
		if _, err = io.WriteString(conn, key); err == nil {
			err = json.NewDecoder(conn).Decode(&g.Hold)
		}
		if stop() && err == nil && g.Name == name {
			guests = append(guests, g)
		} else {
			g.Leave()
		}
	}
	return guests
}

// Conn returns the connection. The hold is in use while any process has it open.
func (g *Guest) Conn() syscall.Conn { return g.conn }

// Wait returns when the outer run has lost its hold or died, or after Leave.
func (g *Guest) Wait() { _, _ = io.Copy(io.Discard, g.conn) }

// Leave gives the hold back.
func (g *Guest) Leave() { _ = g.conn.Close() }
