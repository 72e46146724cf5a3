package storekit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/baton/baton/driver"
)

func TestACauseIsFoundButDoesNotChangeTheKind(t *testing.T) {
	dial := &net.OpError{Op: "dial", Err: context.DeadlineExceeded}
	inner := errors.Join(dial, io.EOF, driver.ErrRefused)
	err := fmt.Errorf("outage: %w", Cause(inner))
	if found, _ := errors.AsType[*net.OpError](err); found != dial || !errors.Is(err, io.EOF) {
		t.Errorf("the causes of %v are hidden", err)
	}
	if errors.Is(err, context.DeadlineExceeded) || IsFinal(err) || !IsFinal(inner) {
		t.Errorf("%v passes for another kind of error", err)
	}
}
