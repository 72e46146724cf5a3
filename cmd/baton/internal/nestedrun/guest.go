package nestedrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/baton/baton/internal/storekit"
)

// A Guest uses the hold of an outer run, and keeps it from being released.
type Guest struct {
	Hold
	conn *net.UnixConn

	asked         bool          // for a turn
	queued, given chan struct{} // signalled by mustWait and yourTurn
	ended         chan struct{} // closed when the connection has
}

var errNoAnswer = errors.New("the enclosing run does not answer: it is stopped, or has too many nested runs for its limit of open files")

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

// OuterOwner returns the label of the innermost enclosing run, if that answers soon and has
// this store. A label must not pass to another store, where it would make a claim look like that run's.
func OuterOwner(store string) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if keys := outerKeys(); len(keys) > 0 {
		if g, _ := visit(ctx, keys[0]); g != nil {
			if g.Leave(); g.Store == Fingerprint(store) {
				return g.Owner
			}
		}
	}
	return ""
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
		return nil, errNoAnswer
	}
	return nil, nil
}

// Conn returns the connection. The hold is in use while any process has it open.
func (g *Guest) Conn() syscall.Conn { return g.conn }

// Follow listens to the outer run from now on. It calls lost when that has lost its
// hold and begins to stop its command. It calls ended when that is over or the run has
// died, and after Leave.
func (g *Guest) Follow(lost, ended func()) {
	g.queued, g.given, g.ended = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(g.ended)
		defer ended()
		for message := make([]byte, 1); ; {
			if _, err := g.conn.Read(message); err != nil {
				return
			}
			switch message[0] {
			case mustWait:
				storekit.Signal(g.queued)
			case yourTurn:
				storekit.Signal(g.given)
			case holdLost:
				lost()
			}
		}
	}()
}

// AskTurn asks, after Follow, for the use of the hold. It returns nil if the guest has
// that now, and otherwise a channel that says when it has.
func (g *Guest) AskTurn(ctx context.Context) (later <-chan struct{}, _ error) {
	if !g.Turns {
		return nil, nil
	}
	g.asked = true
	_, _ = g.conn.Write([]byte{askTurn}) // Follow reports a connection that has ended
	select {
	case <-g.given:
		return nil, nil
	case <-g.queued:
		return g.given, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(answerTimeout):
		return nil, errNoAnswer
	}
}

// Leave gives the hold back. It waits until the turn is free, so that a run that
// follows this one does not find it busy.
func (g *Guest) Leave() {
	if g.asked && g.conn.CloseWrite() == nil {
		select {
		case <-g.ended:
		case <-time.After(answerTimeout):
		}
	}
	_ = g.conn.Close()
}
