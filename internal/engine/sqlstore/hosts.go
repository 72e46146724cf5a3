package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// suspectAfter is how long a request waits before the other hosts are asked
// whether one of them has taken over, and the pause before they are asked again.
const suspectAfter = 250 * time.Millisecond

var errMoved = errors.New("another of the URL's servers has taken over")

// hosts tracks which of a URL's servers is the primary. A client stays with a
// server until a request there fails or stalls while another takes writes. The
// choice is only about service: the mark, and the replica that must confirm a
// grant, keep the locks safe.
type hosts struct {
	current atomic.Pointer[host]

	mu     sync.Mutex
	probes map[Database]chan struct{} // closed when the probe in flight ends
}

// A host is a database for as long as requests go to it.
type host struct {
	Database
	chosen context.Context
	leave  context.CancelFunc
	writes atomic.Int64 // transactions that it has committed
}

func newHost(db Database) *host {
	h := &host{Database: db}
	h.chosen, h.leave = context.WithCancel(context.Background())
	return h
}

func (h *host) wrote() { h.writes.Add(1) }

func (h *hosts) init(all []Database) {
	h.current.Store(newHost(all[0]))
	h.probes = map[Database]chan struct{}{}
}

func writable(ctx context.Context, db Database) error { return db.(Server).Writable(ctx) }

// findPrimary prefers the first host. With no primary, a replica can still list.
func (s *Store) findPrimary(ctx context.Context) error {
	if len(s.config.Hosts) == 1 {
		return nil
	}
	if _, err := s.attempt(ctx, writable); !errors.Is(err, ErrReadOnly) {
		return err
	}
	return nil
}

// refuseRivals fails if two of the hosts take writes and are different servers.
// Two poolers before one server, or the nodes of one Galera cluster, are not.
func (s *Store) refuseRivals(ctx context.Context) error {
	if len(s.config.Hosts) == 1 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*suspectAfter)
	defer cancel()
	if servers, _ := s.writableServers(ctx, s.dialect.Identity.Run); servers > 1 {
		return fmt.Errorf("%w: %s; %s", driver.ErrRefused, rivalsRisk, rivalsFix)
	}
	return nil
}

const (
	rivalsRisk = "several of the URL's servers take writes, and each can grant the same lock"
	rivalsFix  = "stop the old primary, or make it a read-only replica"
)

// writableServers counts the different values of run among the hosts that take
// writes. It also returns the first host's failure.
func (s *Store) writableServers(ctx context.Context, run string) (int, error) {
	runs, failures := make([]string, len(s.config.Hosts)), make([]error, len(s.config.Hosts))
	var wg sync.WaitGroup
	for i, db := range s.config.Hosts {
		wg.Go(func() {
			failures[i] = s.request(ctx, db, func(ctx context.Context, db Database) error {
				if err := writable(ctx, db); err != nil {
					return err
				}
				return db.Query(ctx, "SELECT "+run, Into(&runs[i]))
			})
		})
	}
	wg.Wait()
	slices.Sort(runs)
	return len(slices.Compact(slices.DeleteFunc(runs, func(run string) bool { return run == "" }))), failures[0]
}

// onPrimary makes one request, and classifies its error. moved says that it
// failed, and that the next one goes to another host.
func (s *Store) onPrimary(ctx context.Context, request func(context.Context, Database) error) (moved bool, err error) {
	h := s.hosts.current.Load()
	if len(s.config.Hosts) == 1 {
		// A server that has turned read-only is most likely in a failover.
		if err = s.request(ctx, h.Database, request); errors.Is(err, ErrReadOnly) && h.writes.Load() == 0 {
			err = fmt.Errorf("%w: %w", driver.ErrRefused, err)
		}
		return false, err
	}

	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.chosen, cancel)()
	stalled := time.AfterFunc(suspectAfter, func() {
		for s.probeOthers(h); storekit.Pause(asking, suspectAfter); {
			s.probeOthers(h)
		}
	})
	defer stalled.Stop()
	if err = s.request(asking, h.Database, request); err == nil {
		return false, nil
	}
	// A former primary refuses while it is rebuilt as a replica.
	rebuilt := errors.Is(err, driver.ErrRefused) && s.prepared.Load()
	if storekit.IsFinal(err) && !rebuilt || errors.Is(err, ErrAgain) || errors.Is(err, ErrBehind) || errors.Is(err, ErrOtherServer) {
		return false, err
	}
	if s.prepared.Load() { // the core retries, and must not wait for a host that hangs
		defer time.AfterFunc(suspectAfter, cancel).Stop()
	}
	for _, ended := range s.probeOthers(h) {
		select {
		case <-ended:
		case <-asking.Done():
		}
	}
	switch moved = h.chosen.Err() != nil; {
	case moved && (rebuilt || errors.Is(err, context.Canceled)):
		err = errMoved
	case rebuilt && asking.Err() != nil:
		err = fmt.Errorf("%s, and the URL's other servers have not answered yet", err.Error())
	}
	return moved, err
}

// probeOthers asks each other host whether it takes writes, unless it is being
// asked already. The first that does replaces the suspect, if that has committed
// nothing meanwhile.
func (s *Store) probeOthers(suspect *host) (ends []<-chan struct{}) {
	h, writes := &s.hosts, suspect.writes.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, db := range s.config.Hosts {
		if db == suspect.Database || suspect.chosen.Err() != nil || s.workers.Life().Err() != nil {
			continue
		}
		if h.probes[db] == nil {
			ended := make(chan struct{})
			h.probes[db] = ended
			s.workers.Go(func(ctx context.Context) {
				ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
				defer cancel()
				if s.request(ctx, db, writable) == nil && suspect.writes.Load() == writes && h.current.CompareAndSwap(suspect, newHost(db)) {
					suspect.leave()
				}
				h.mu.Lock()
				defer h.mu.Unlock()
				delete(h.probes, db)
				close(ended)
			})
		}
		ends = append(ends, h.probes[db])
	}
	return ends
}
