package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/storekit"
)

// A waitLine tells a person what baton is waiting for, at a terminal or in the
// log of a CI job.
type waitLine struct {
	place atomic.Pointer[place] // nil until the store has been reached

	mu    sync.Mutex
	drawn int // the columns of the line at a terminal
}

// A place is where a claim waits.
type place struct {
	locker *baton.Locker // nil for the wait for a turn
	name   string
	token  int64 // zero until it is queued
}

// show keeps the line up to date until it is stopped. A short wait shows nothing
// and costs no request.
func (l *waitLine) show(ctx context.Context, names []string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	switch ci := strings.ToLower(os.Getenv("CI")); {
	case len(names) == 0:
	case term.IsTerminal(int(os.Stderr.Fd())):
		showing.Go(func() { l.redraw(ctx, names[0]) })
	case ci != "" && ci != "false" && ci != "0":
		showing.Go(func() { l.repeat(ctx, names[0]) })
	}
	return func() {
		cancel()
		showing.Wait()
	}
}

// say prints a message that stays, wherever stderr leads.
func (l *waitLine) say(message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drawLocked("")
	warn(message)
}

func (l *waitLine) draw(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drawLocked(text)
}

// drawLocked wipes the line with spaces, which works whether or not the terminal knows escapes.
func (l *waitLine) drawLocked(text string) {
	if (l.drawn > 0 || text != "") && inForeground(int(os.Stderr.Fd())) {
		fmt.Fprint(os.Stderr, "\r", strings.Repeat(" ", l.drawn), "\r", text)
		l.drawn = columns(text)
	}
}

func (l *waitLine) redraw(ctx context.Context, first string) {
	defer l.draw("")
	for pause := 300 * time.Millisecond; ; pause = time.Second {
		text, waiting := l.after(ctx, pause, first)
		if !waiting {
			return
		}
		width, _, _ := term.GetSize(int(os.Stderr.Fd()))
		l.draw(clip(text, width))
	}
}

func (l *waitLine) repeat(ctx context.Context, first string) {
	for pause := 2 * time.Second; ; pause = min(2*pause, time.Minute) {
		text, waiting := l.after(ctx, pause, first)
		if !waiting {
			return
		}
		fmt.Fprintln(os.Stderr, text)
	}
}

// after describes the wait after a pause, unless it is over by then.
func (l *waitLine) after(ctx context.Context, pause time.Duration, first string) (text string, waiting bool) {
	if !storekit.Pause(ctx, pause) {
		return "", false
	}
	name, state := first, ": connecting to the store"
	if p := l.place.Load(); p != nil {
		name, state = p.name, p.describe(ctx)
	}
	return "baton: waiting for " + hideSecrets(label(name)) + state, ctx.Err() == nil
}

func (p *place) describe(ctx context.Context) string {
	if p.locker == nil {
		return ": another nested run has its turn"
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	claims, err := p.locker.List(ctx, p.name)
	if err != nil {
		return ": the store does not answer"
	}
	return p.describeQueue(claims, time.Now())
}

// describeQueue tells of the claims ahead of this one.
func (p *place) describeQueue(claims []baton.Claim, now time.Time) string {
	var holders []baton.Claim
	ahead := 0
	for _, c := range claims {
		if c.Name != p.name {
			continue
		}
		if p.token != 0 && c.Token == p.token {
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
	switch first := holders[0]; {
	case first.Released:
		text = fmt.Sprintf(": %d ahead, kept for a %s", ahead, whyKept(first))
	case !first.Since.IsZero():
		text += " for " + age(first, p.locker.Driver().Features(), now)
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
