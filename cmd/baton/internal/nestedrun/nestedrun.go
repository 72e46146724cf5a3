// Package nestedrun lets a "baton run" re-enter the hold of one that it runs under.
//
// The outer one listens on a local socket and puts a key to it in its command's
// environment. An inner one stays connected while it uses the hold. So the outer
// knows when the last user has left, the inner learns when the hold ends, and a
// key that has outlived its hold counts for nothing.
package nestedrun

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// variable holds the keys of the enclosing runs, innermost first.
	variable = "BATON_HELD"

	// namedStore begins the key of a run whose store is not the local one.
	namedStore = "store-"

	acceptPause = 10 * time.Millisecond
	drainPause  = 20 * time.Millisecond
	// answerTimeout ends the wait for an outer run that is stopped, or that has
	// no file descriptor to spare.
	answerTimeout = 5 * time.Second
)

// A Hold is what an outer run tells an inner one.
type Hold struct {
	Store string // from Fingerprint
	URL   string // of the store; it travels here to stay out of the command's environment
	Name  string // empty if the run has no lock of its own
	Mode  string
	Token int64
	Owner string
	Once  bool // the run has --once, and records its success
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

// Offer admits inner runs to a hold, which is lost when ctx ends. local says that
// its store is the one that a run uses by default.
func Offer(ctx context.Context, hold Hold, local bool) (*Host, error) {
	h := &Host{key: rand.Text(), empty: make(chan struct{})}
	if !local {
		h.key = namedStore + h.key
	}
	var err error
	if h.listener, err = net.Listen("unix", address(h.key)); err != nil {
		return nil, fmt.Errorf("listen for nested runs: %w", err)
	}
	h.closed, h.close = context.WithCancel(context.Background())
	h.serving.Go(func() {
		for h.closed.Err() == nil {
			if conn, err := h.listener.Accept(); err == nil {
				h.serving.Go(func() { h.serve(ctx, conn, hold) })
			} else if !errors.Is(err, net.ErrClosed) {
				time.Sleep(acceptPause) // a guest that leaves frees a file descriptor
			}
		}
	})
	return h, nil
}

// Env returns the variable that the command of these hosts needs, as NAME=value.
func Env(hosts []*Host) string {
	var keys []string
	for _, h := range hosts {
		keys = append(keys, h.key)
	}
	return variable + "=" + strings.Join(append(keys, outerKeys()...), " ")
}

func outerKeys() []string { return strings.Fields(os.Getenv(variable)) }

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
// no inner run uses any of the hosts; none is admitted after that.
func Drain(hosts []*Host) <-chan struct{} {
	unused := make(chan struct{})
	go func() {
		defer close(unused)
		// A guest of one host may start a run that needs another.
		for slices.ContainsFunc(hosts, (*Host).inUse) {
			time.Sleep(drainPause)
		}
		for _, h := range hosts {
			<-h.drain()
		}
	}()
	return unused
}

func (h *Host) inUse() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.guests > 0
}

func (h *Host) drain() <-chan struct{} {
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

// Join connects to the enclosing runs that hold any of the names, innermost first.
func Join(ctx context.Context, names []string) (guests []*Guest, err error) {
	for _, key := range outerKeys() {
		g, err := visit(ctx, key)
		switch {
		case err != nil:
			for _, g := range guests {
				g.Leave()
			}
			return nil, err
		case g == nil:
		case g.Name != "" && slices.Contains(names, g.Name):
			guests = append(guests, g)
		default:
			g.Leave()
		}
	}
	return guests, nil
}

// OuterStore returns the URL of the innermost enclosing run's store. It is empty
// if there is no such run, or if the local store is the right one without asking.
func OuterStore(ctx context.Context) (string, error) {
	keys := outerKeys()
	if len(keys) == 0 {
		return "", nil
	}
	g, err := visit(ctx, keys[0])
	switch {
	case g != nil:
		g.Leave()
		return g.URL, nil
	case !strings.HasPrefix(keys[0], namedStore):
		return "", nil
	case err == nil:
		err = errors.New("the enclosing run has ended, so its store is not known")
	}
	return "", err
}

// visit returns no guest and no error if the run with this key has ended.
func visit(ctx context.Context, key string) (*Guest, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address(key))
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.EAGAIN) {
		return nil, fmt.Errorf("reach the enclosing run: %w", err)
	} else if err != nil {
		return nil, nil
	}
	g := &Guest{conn: conn.(*net.UnixConn)}
	stop := context.AfterFunc(ctx, g.Leave)
	_ = conn.SetDeadline(time.Now().Add(answerTimeout))
	if _, err = io.WriteString(conn, key); err == nil {
		err = json.NewDecoder(conn).Decode(&g.Hold)
	}
	_ = conn.SetDeadline(time.Time{})
	if stop() && err == nil {
		return g, nil
	}
	g.Leave()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errors.New("the enclosing run does not answer: it is stopped, or has too many nested runs for its limit of open files")
	}
	return nil, nil
}

// Conn returns the connection. The hold is in use while any process has it open.
func (g *Guest) Conn() syscall.Conn { return g.conn }

// Wait returns when the outer run has lost its hold or died, or after Leave.
func (g *Guest) Wait() { _, _ = io.Copy(io.Discard, g.conn) }

// Leave gives the hold back.
func (g *Guest) Leave() { _ = g.conn.Close() }
