//go:build linux

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
)

// holderVariable has an order as JSON, and turns the test program into a holder.
const holderVariable = "BATON_BENCH_HOLDER"

// acquireLimit is how long a holder has to take all its locks.
const acquireLimit = 3 * time.Minute

// An order says what a holder is to take.
type order struct {
	URL, Name       string
	Claims, Clients int
	Shared          bool // all claims are on Name, instead of each on its own
}

// A tally is what came of an order. A hold counts as lost unless its Unlock succeeds.
type tally struct {
	Held, Lost int
	FirstError string
}

// A holder is another process, which keeps locks until it is told to finish.
type holder struct {
	order
	tally
	cmd     *exec.Cmd
	input   io.Closer
	tallies *json.Decoder
}

// startHolder returns once the holder has its locks.
func startHolder(t testing.TB, o order) *holder {
	self, err := os.Executable()
	must(t, err)
	text, err := json.Marshal(o)
	must(t, err)
	h := &holder{order: o, cmd: exec.CommandContext(t.Context(), self)}
	h.cmd.Env, h.cmd.Stderr = append(os.Environ(), holderVariable+"="+string(text)), os.Stderr
	h.input, err = h.cmd.StdinPipe()
	must(t, err)
	output, err := h.cmd.StdoutPipe()
	must(t, err)
	h.tallies = json.NewDecoder(output)
	must(t, h.cmd.Start())
	t.Cleanup(func() { _ = h.cmd.Wait() })
	must(t, h.tallies.Decode(&h.tally))
	return h
}

// finish has the holder unlock everything, and counts the locks that it lost or never got.
func (h *holder) finish(t testing.TB) (missing int) {
	must(t, h.input.Close())
	must(t, h.tallies.Decode(&h.tally))
	if h.FirstError != "" {
		fmt.Printf("The holder of %q first met: %s\n\n", h.Name, h.FirstError)
	}
	return h.Claims - h.Held + h.Lost
}

// serveAsHolder prints a tally once it holds, and another after its input has closed.
func serveAsHolder(text string) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), acquireLimit)
	defer cancel()
	lockers := make([]*baton.Locker, o.Clients)
	for i := range lockers {
		var err error
		if lockers[i], err = baton.Open(ctx, o.URL); err != nil {
			return err
		}
		defer func() { _ = lockers[i].Close() }()
	}

	var result tally
	var mu sync.Mutex
	forEach := func(do func(i int) error) (failed int) {
		var group errgroup.Group
		group.SetLimit(wide.goroutines)
		for i := range o.Claims {
			group.Go(func() error {
				err := do(i)
				if err != nil {
					mu.Lock()
					defer mu.Unlock()
					failed++
				}
				return err
			})
		}
		if err := group.Wait(); err != nil && result.FirstError == "" {
			result.FirstError = err.Error()
		}
		return failed
	}
	locks := make([]*baton.Lock, o.Claims)
	result.Held = o.Claims - forEach(func(i int) (err error) {
		if locker := lockers[i%o.Clients]; o.Shared {
			locks[i], err = locker.Lock(ctx, o.Name, baton.Shared())
		} else {
			locks[i], err = locker.Lock(ctx, fmt.Sprintf("%s-%d", o.Name, i))
		}
		return err
	})
	out := json.NewEncoder(os.Stdout)
	if err := out.Encode(result); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	result.Lost = forEach(func(i int) error {
		if locks[i] == nil {
			return nil
		}
		return locks[i].Unlock(context.Background())
	})
	return out.Encode(result)
}
