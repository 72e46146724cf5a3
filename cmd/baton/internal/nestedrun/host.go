package nestedrun

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Host offers a hold to inner runs.
type Host struct {
	key      string
	listener net.Listener
	closed   context.Context
	close    context.CancelFunc
	serving  sync.WaitGroup
	turn     chan struct{} // full while a guest has it; senders are served in order

	mu       sync.Mutex
	guests   int
	draining bool
	empty    chan struct{} // closed when draining and without guests
}

// Offer admits inner runs to a hold, which is lost when ctx ends. local says that
// its store is the one that a run uses by default.
func Offer(ctx context.Context, hold Hold, local bool) (*Host, error) {
	h := &Host{key: rand.Text(), empty: make(chan struct{}), turn: make(chan struct{}, 1)}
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
	hold.Lost, hold.Turns = ctx.Err() != nil, true
	if json.NewEncoder(conn).Encode(hold) != nil {
		return
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err := conn.Read(make([]byte, 1))
	if keepOpen() && err == nil {
		h.giveTurn(ctx, conn, hold.Mode == "shared")
	}
}

// giveTurn returns when the guest has left.
func (h *Host) giveTurn(ctx context.Context, conn net.Conn, shared bool) {
	say := func(message byte) { _, _ = conn.Write([]byte{message}) }
	defer context.AfterFunc(ctx, func() { say(holdLost) })()
	left := make(chan struct{})
	h.serving.Go(func() {
		defer close(left)
		_, _ = io.Copy(io.Discard, conn)
	})
	if !shared {
		select {
		case h.turn <- struct{}{}:
		default:
			say(mustWait)
			select {
			case h.turn <- struct{}{}:
			case <-left:
				return
			}
		}
		defer func() { <-h.turn }()
	}
	if ctx.Err() == nil && h.closed.Err() == nil {
		say(yourTurn)
	}
	<-left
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
