package overview

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/storekit"
)

// A running step holds a second, ordinary lock with a short lease. Its name is the
// handle's with this suffix, and its owner is the handle's token, a space and the step's
// process. So it works on every store, and older clients see just another lock.
const stepSuffix = " (step)"

const (
	stepLease = 10 * time.Second
	stepRetry = 3 * time.Second
	stepDelay = time.Second // the longest that a step waits to be shown
)

// ShowsSteps reports whether a name leaves room for that of its steps' lock.
func ShowsSteps(name string) bool { return len(name+stepSuffix) <= storekit.MaxName }

// ShowStep makes it known that process runs a step under a hold, until ctx ends. The step
// does not depend on that, so failures are only retried. Closing the Locker waits for the release.
func ShowStep(ctx context.Context, locker *baton.Locker, name string, token int64, process string) {
	if !ShowsSteps(name) {
		return
	}
	opts := []baton.Option{
		baton.TTL(stepLease), baton.Wait(0), baton.Owner(fmt.Sprint(token, " ", process)), baton.Logger(slog.New(slog.DiscardHandler)),
	}
	if locker.Driver().Features().Shared { // elsewhere, steps that overlap are shown one at a time
		opts = append(opts, baton.Shared())
	}
	tried := make(chan struct{})
	goOn := sync.OnceFunc(func() { close(tried) })
	go func() {
		for again := true; again; again = storekit.Pause(ctx, stepRetry) {
			_ = locker.Do(ctx, name+stepSuffix, func(ctx context.Context) error {
				goOn()
				<-ctx.Done()
				return nil
			}, opts...)
			goOn()
		}
	}()
	select {
	case <-tried:
	case <-time.After(stepDelay):
	}
}

// foldSteps takes the steps' claims out, and notes each on the hold that it runs under.
func foldSteps(claims []Claim) []Claim {
	type hold struct {
		name  string
		token int64
	}
	steps := map[hold][]string{}
	claims = slices.DeleteFunc(claims, func(c Claim) bool {
		name, isStep := strings.CutSuffix(c.Name, stepSuffix)
		digits, process, labelled := strings.Cut(c.Owner, " ")
		token, err := strconv.ParseInt(digits, 10, 64)
		if !isStep || !labelled || err != nil {
			return false
		}
		steps[hold{name, token}] = append(steps[hold{name, token}], process)
		return true
	})
	for i, c := range claims {
		if running := steps[hold{c.Name, c.Token}]; running != nil {
			claims[i].Handle, claims[i].Steps = true, running
		}
	}
	return claims
}
