package scenario

import (
	"sync"
	"testing"

	"github.com/baton/baton/test/kinds"
)

// floodsAtOnce is as many floods as leave the cores some room.
const floodsAtOnce = 4

// TestStrains has what every store must bear. All stores meet the quiet strains at one
// time, each on its own link. Servers that start and floods take the cores, so those run apart.
func TestStrains(t *testing.T) {
	var starting, quiet, stores sync.WaitGroup
	starting.Add(len(kinds.All))
	quiet.Add(len(kinds.All))
	floods := make(chan struct{}, floodsAtOnce)
	for _, kind := range kinds.All {
		stores.Go(func() {
			started, bore := sync.OnceFunc(starting.Done), sync.OnceFunc(quiet.Done)
			defer started() // it may fail, or be left out by -run
			defer bore()
			t.Run(kind.Name, func(t *testing.T) {
				s := &site{kind: kind, store: kind.Start(t)}
				unlock(t, s.client(t, endless).lock()) // makes the store's tables
				started()
				starting.Wait()

				var tests sync.WaitGroup
				tests.Go(func() { s.run(t, scenario{"SlowStore", slowStore, nil}) })
				tests.Go(func() { s.run(t, scenario{"NotNow", notNow, nil}) })
				tests.Wait()
				bore()
				quiet.Wait()

				floods <- struct{}{}
				defer func() { <-floods }()
				s.run(t, scenario{"SlowStoreAndBusyLocker", slowStoreAndBusyLocker, nil})
			})
		})
	}
	stores.Wait()
}
