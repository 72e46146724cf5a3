package main

import (
	"context"
	"errors"
	"slices"

	"github.com/baton/baton/cmd/baton/internal/nestedrun"
)

// A hold is the right to do the work: the locks on all of its names, whether
// they were taken, attached, or are those of an enclosing run.
type hold struct {
	tokens map[string]int64
	ctx    context.Context // ends when any part is lost, with the reason
	lose   context.CancelCauseFunc

	guests []*nestedrun.Guest // the parts that enclosing runs hold
	hosts  []*nestedrun.Host  // where nested runs find this one

	exit *int // the command's code, once it has ended by itself

	undo []func() error // one for each part, in the order of taking
}

func newHold() *hold {
	h := &hold{tokens: map[string]int64{}}
	h.ctx, h.lose = context.WithCancelCause(context.Background())
	return h
}

// add makes the hold depend on a part that is lost when ctx ends.
func (h *hold) add(ctx context.Context, undo func() error) {
	stop := context.AfterFunc(ctx, func() { h.lose(context.Cause(ctx)) })
	h.undo = append(h.undo, func() error {
		stop()
		return undo()
	})
}

// A scope is a call such as DoAll, which holds something while work runs.
type scope func(ctx context.Context, work func(context.Context)) error

// enter keeps a scope open until the hold is released, and returns the context
// of its work. That is nil if the scope ended without calling it. ctx bounds the
// entering only.
func (h *hold) enter(ctx context.Context, s scope) (context.Context, error) {
	call, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	entered, released, done := make(chan context.Context), make(chan struct{}), make(chan error)
	go func() {
		defer cancel()
		done <- s(call, func(inside context.Context) {
			entered <- inside
			<-released
		})
	}()
	select {
	case err := <-done:
		return nil, err
	case inside := <-entered:
		h.add(inside, func() error {
			if h.ctx.Err() != nil {
				cancel() // after a loss, the store's answer is not worth a wait
			}
			close(released)
			return <-done
		})
		return inside, nil
	}
}

// release gives up every part, the last one first.
func (h *hold) release() (err error) {
	for _, undo := range slices.Backward(h.undo) {
		err = errors.Join(err, undo())
	}
	return err
}
