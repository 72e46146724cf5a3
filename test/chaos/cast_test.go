package chaos

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/test/chaos/worker"
)

// This file has what the workers do, and are spared, during a fault of the store.

// A fate is what a fault of the store does to the claims that it has confirmed.
type fate int

const (
	// kept also covers a failover of Redis, which forgets only claims whose holders
	// rely on no more than the wait.
	kept fate = iota
	broken
	// forgotten is for a fault that starts its own newcomers, and sets run.forgot.
	forgotten
)

// A role limits the part that the released worker takes in a fault of the store.
type role int

const (
	// notRestarted is for a loss that the release notices only if it knew the server.
	notRestarted role = iota + 1
	// absent is for a fault after which the release grants a name that is held.
	absent
)

// shield keeps out of the schedule the pairs of faults for which nothing is promised: a
// holder with a lease above the wait is cut off while its claim is broken or forgotten,
// and a worker starts just after a loss of data that it has no means to notice.
func (r *run) shield(f serverFault) (lift func()) {
	var held []*sync.Mutex
	for _, h := range r.hosts {
		if h.lease > worker.Wait && f.claims != kept {
			held = append(held, &h.connected)
		}
		if f.noNewcomers || h.released && f.released == notRestarted {
			held = append(held, &h.alive)
		}
	}
	for _, mu := range held {
		mu.Lock()
	}
	return func() {
		for _, mu := range held {
			mu.Unlock()
		}
	}
}

func (r *run) hostsWhere(which func(*host) bool) []*host {
	return slices.DeleteFunc(slices.Clone(r.hosts), func(h *host) bool { return !which(h) })
}

func (r *run) longest() *host { return r.hosts[len(r.leases)-1] }

// dismiss kills the hosts' workers, and replace has new ones ask for every name. Those
// are loaded beforehand, so that they ask within moments. The store must be up for dismiss.
func (r *run) dismiss(hosts ...*host) (replace func()) {
	r.onEach(hosts, func(h *host) error {
		h.turn.Lock()
		h.kill()
		return h.load()
	})
	return sync.OnceFunc(func() {
		r.onEach(hosts, func(h *host) error {
			defer h.turn.Unlock()
			return h.begin()
		})
	})
}

func (r *run) onEach(hosts []*host, do func(*host) error) {
	var all errgroup.Group
	for _, h := range hosts {
		all.Go(func() error { return do(h) })
	}
	if err := all.Wait(); err != nil {
		r.mishap(err.Error())
	}
}

// newcomer is the host that gets a new worker during a fault. Its lease is a short one.
func (r *run) newcomer(d draw) *host { return r.hosts[d.node/2%2] }

// amidNewcomers has the store forget its claims, and new processes ask straight after.
// With a lone holder, no process from before is left to tell the store of its loss
// but that holder, who checks in only every few seconds.
func (r *run) amidNewcomers(d draw, forget func()) {
	hosts := []*host{r.newcomer(d)}
	if d.lone {
		hosts = r.hosts[:len(r.leases)-1]
	}
	defer r.dismiss(hosts...)()
	forget()
	r.forgot = now()
}

// holdOn has workers take locks now, and keep them until the store serves again after
// the fault. That is when a store that has forgotten them grants them again.
func (r *run) holdOn(d draw) {
	for _, h := range r.hostsWhere(func(h *host) bool { return !d.lone || h == r.longest() }) {
		h.reserved.Store(true)
		h.send(worker.Order{Linger: now() + hangLimit, Quiet: d.lone})
	}
	if time.Sleep(takeHold); d.lone {
		time.Sleep(worker.Settling)
	}
}

// letGo ends holdOn, once a second holder has had the time to show.
func (r *run) letGo() {
	holders := r.hostsWhere(func(h *host) bool { return h.reserved.Load() })
	if len(holders) > 0 {
		time.Sleep(lease / 2)
	}
	for _, h := range holders {
		h.linger(0)
		h.reserved.Store(false)
	}
}

// cutOff keeps a host from the store until heal is called. The store must be up.
func (h *host) cutOff() (heal func()) {
	h.turn.Lock()
	h.link.Drop()
	return sync.OnceFunc(func() {
		h.link.Heal()
		h.turn.Unlock()
	})
}

// sides splits the hosts for a fault in which they reach different servers.
func (r *run) sides(d draw) (moved, stragglers []*host) {
	for i, h := range r.hosts {
		if (i+d.node)%2 == 0 {
			moved = append(moved, h)
		} else {
			stragglers = append(stragglers, h)
		}
	}
	return moved, stragglers
}
