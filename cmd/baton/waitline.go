package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton"
	"golang.org/x/term"
)

// A waitLine tells a person at a terminal what they are waiting for.
type waitLine struct {
	token atomic.Int64 // of the waiting claim, once it has one
	stop  func()       // wipes the line
}

// showWaiting keeps the line up to date until it is stopped. A short wait shows
// nothing and costs no request.
func showWaiting(ctx context.Context, locker *baton.Locker, name string) *waitLine {
	line := &waitLine{stop: func() {}}
	fd := int(os.Stderr.Fd())
	if !term.IsTerminal(fd) {
		return line
	}
	ctx, cancel := context.WithCancel(ctx)
	var drawing sync.WaitGroup
	line.stop = func() {
		cancel()
		drawing.Wait()
	}
	drawing.Go(func() {
		// Spaces wipe the line on any terminal, whether or not it knows escapes.
		drawn := 0
		draw := func(text string) {
			if inForeground(fd) && (drawn > 0 || text != "") {
				fmt.Fprint(os.Stderr, "\r", strings.Repeat(" ", drawn), "\r", text)
				drawn = columns(text)
			}
		}
		defer draw("")
		for pause := 300 * time.Millisecond; ; pause = time.Second {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			if text := line.describe(ctx, locker, name); ctx.Err() == nil {
				width, _, _ := term.GetSize(fd)
				draw(clip(text, width))
			}
		}
	})
	return line
}

func (l *waitLine) describe(ctx context.Context, locker *baton.Locker, name string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	text := "baton: waiting for " + label(name)
	claims, err := locker.List(ctx, name)
	if err != nil {
		return text + ": the store does not answer"
	}
	return text + describeQueue(claims, name, l.token.Load(), time.Now())
}

// describeQueue tells of the claims ahead of the one with this token.
func describeQueue(claims []baton.Claim, name string, token int64, now time.Time) string {
	var holders []baton.Claim
	ahead := 0
	for _, c := range claims {
		if c.Name != name {
			continue
		}
		if token != 0 && c.Token == token {
			break
		}
		if ahead++; c.State == "holding" {
			holders = append(holders, c)
		}
	}
	if len(holders) == 0 {
		return ""
	}
	text := fmt.Sprintf(": %d ahead, held", ahead)
	if first := holders[0]; !first.Since.IsZero() {
		text += " for " + span(now.Sub(first.Since))
	}
	if owner := holders[0].Owner; owner != "" {
		text += " by " + label(owner)
	}
	if len(holders) > 1 {
		text += fmt.Sprintf(" and %d more", len(holders)-1)
	}
	return text
}

// clip keeps text from wrapping, after which a carriage return could not wipe it.
func clip(text string, width int) string {
	if width <= 0 {
		width = 80
	}
	used := 0
	for i, r := range text {
		if used += columns(string(r)); used >= width {
			return text[:i]
		}
	}
	return text
}

// columns is at least the width of text: wide characters begin at U+1100.
func columns(text string) int {
	n := 0
	for _, r := range text {
		if n++; r >= 0x1100 {
			n++
		}
	}
	return n
}
