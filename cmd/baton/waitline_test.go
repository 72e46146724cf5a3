package main

import "testing"

func TestWaitingLineFitsTheTerminal(t *testing.T) {
	t.Parallel()
	if got := clip("ab订单订单", 7); got != "ab订单" {
		t.Errorf("got %q", got)
	}
}
