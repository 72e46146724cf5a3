package serve

import (
	"context"
	"errors"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/once"
)

// maxGuards bounds the memory of a client that has new options for each call.
const maxGuards = 1000

type guardOptions struct {
	scope            string
	keep, wait       time.Duration
	keepGiven, retry bool
}

// guard returns the same Guard for the same options, since its calls share their waits and their pacing.
func (s *Server) guard(o guardOptions) (*once.Guard, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.guards[o]; g != nil {
		return g, nil
	}
	opts := []once.Option{once.Scope(o.scope), once.Wait(o.wait)}
	if o.keepGiven {
		opts = append(opts, once.Keep(o.keep))
	}
	if o.retry {
		opts = append(opts, once.RetryInterrupted())
	}
	g, err := once.New(s.locker, opts...)
	if err != nil {
		return nil, err
	}
	if len(s.guards) == maxGuards {
		clear(s.guards)
	}
	s.guards[o] = g
	return g, nil
}

// openKeyLocked takes the fields that once and forget have in common, and then calls run on a new goroutine.
func (c *conn) openKeyLocked(l *line, o guardOptions, run func(context.Context, *request, *once.Guard, string)) error {
	key, _ := l.text("key")
	o.scope, _ = l.text("scope")
	if err := l.check(); err != nil {
		return err
	}
	guard, err := c.server.guard(o)
	if err != nil {
		return err
	}
	r, ctx, err := c.openLocked(l, []string{""})
	if err == nil {
		go run(ctx, r, guard, key)
	}
	return err
}

func (c *conn) forgetLocked(l *line) error {
	return c.openKeyLocked(l, guardOptions{}, func(ctx context.Context, r *request, guard *once.Guard, key string) {
		r.finish(guard.Forget(ctx, key))
	})
}

func (c *conn) onceLocked(l *line) error {
	o := guardOptions{retry: l.flag("retry-interrupted")}
	o.keep, o.keepGiven = l.duration("keep")
	o.wait, _ = l.duration("wait")
	payload, _ := l.text("payload")
	return c.openKeyLocked(l, o, func(ctx context.Context, r *request, guard *once.Guard, key string) {
		if !r.once(ctx, guard, key, []byte(payload), nil) {
			endTurn := c.awaitReader()
			defer endTurn()
			r.once(ctx, guard, key, []byte(payload), endTurn)
		}
	})
}

// once reports false if it has dropped a replay, since the client is slow to read. It
// does not with endTurn, which it calls before a run.
func (r *request) once(ctx context.Context, guard *once.Guard, key string, payload []byte, endTurn func()) (finished bool) {
	var v verdict
	var began bool
	result, replayed, err := guard.Do(ctx, key, payload, func(ctx context.Context) ([]byte, error) {
		if endTurn != nil {
			endTurn()
		}
		var again int64
		if once.Interrupted(ctx) {
			again = 1
		}
		v, began = r.work(ctx, reply(nil).begin("run", r.id).number("interrupted", again))
		return v.value, v.err
	})
	switch {
	case replayed && err == nil:
		return r.conn.replay(r, result, endTurn != nil)
	case began && v.err != nil && !errors.Is(v.err, errCancelled) && !errors.Is(err, baton.ErrLost):
		r.finish(nil) // the client knows its own failure
	default:
		r.finish(err)
	}
	return true
}
