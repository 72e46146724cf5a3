package failover

import (
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

// The numbers below allTags, as hash tags, lead to every slot of a Cluster. Only
// someTags are tried for a node that may have no slot.
const allTags, someTags = 1 << 17, 1 << 12

// maxAttempts bounds how often one call tries to bring the record up to date.
const maxAttempts = 8

var (
	//go:embed swap.lua
	swapLua string

	errChanged = errors.New("the primary has changed")
	errRaced   = errors.New("the record of the primary keeps changing")
	errNoPlace = errors.New("redis: the Cluster's slots are moving")
)

// A primary is what a client knows of the server behind one address.
type primary struct {
	view   atomic.Pointer[view]
	place  atomic.Pointer[place]
	latest atomic.Pointer[replicaState]
	probed atomic.Pointer[time.Time] // when it last waited for a replica that is joining
	forgot atomic.Pointer[time.Time] // a sign that is not in the record yet
	turn   chan struct{}             // held while view is brought up to date

	subscription atomic.Pointer[subscription]
	stopping     atomic.Pointer[time.Time] // the end of the latest wait that began while the client had a claim

	startup   atomic.Pointer[startupWait]
	reached   atomic.Pointer[addressCheck]
	missedAll atomic.Pointer[time.Time] // when a wait for all replicas last ran out
	announced atomic.Pointer[view]      // the latest whose wait was passed to [Guard.OnGrace]
}

// A view is the record as the client last saw it.
type view struct {
	primaryRecord
	key, text   string
	replication replication
	known       knownReplicas
	taken       time.Time
	opens       time.Time // nothing new is granted before this, after a loss that is on record
	matures     time.Time // nor before this, if the server has just started
}

// A place is where the record is kept. With no key, the user may not keep it, and
// only the client has it.
type place struct {
	key string
	tag int
}

// A replicaState is the result of the latest inspection.
type replicaState struct {
	replication
	taken  time.Time
	needed int
	known  int // the replicas that could take over, attached or away
}

// distrust gives the next write an inspection of its own.
func (p *primary) distrust() {
	if latest := p.latest.Load(); latest != nil {
		p.latest.CompareAndSwap(latest, &replicaState{replication: latest.replication, needed: latest.needed, known: latest.known})
	}
}

// placeOf picks the first tag in a range that the node serves, so that all clients
// pick the same. It returns nil if the client knows of none.
func (g *Guard) placeOf(ctx context.Context, node *redis.Client, tag, tags int) *place {
	if !g.conn.IsCluster() {
		return &place{key: g.recordKey("all")}
	}
	if redisconn.HashTag(g.conn.Prefix) != "" { // it overrides ours, so all tags lead to one slot
		tags = 1
	}
	for ; tag < tags; tag++ {
		key := g.recordKey(strconv.Itoa(tag))
		if owner, err := g.conn.PrimaryFor(ctx, key); err != nil {
			break
		} else if owner.Options().Addr == node.Options().Addr {
			return &place{key, tag}
		}
	}
	return nil
}

func (g *Guard) recordKey(tag string) string { return g.conn.Namespace + "{" + tag + "}:reign" }

// settle brings the record and the view up to date, after a write in a
// replication stream that some replicas have confirmed. It returns how many
// must, and changes nothing if that is more.
func (f *confirmation) settle(ctx context.Context, stream string, confirmed int) (needed int, err error) {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	s, at := f.inspection, f.at
	if at == nil || s.clock == nil || f.view.Load() != f.before {
		s = nil
	}
	for range maxAttempts {
		if s == nil {
			var commands []redis.Cmder
			if at = f.place.Load(); at == nil {
				return 0, errNoPlace
			}
			s, commands = newInspection(ctx, at.key, true)
			ask(ctx, f.node, commands)
		}
		needed, err = f.record(ctx, s, at.key, stream, confirmed)
		_, moved := redis.IsMovedError(err)
		_, moving := redis.IsAskError(err)
		switch {
		case (moved || moving) && f.guard.conn.IsCluster():
			f.place.Store(f.guard.placeOf(ctx, f.node, at.tag+1, at.tag+someTags))
		case at.key != "" && (moved || moving || !errors.Is(err, driver.ErrRefused) && refused(err)):
			f.place.Store(&place{}) // as for a user without the right to GET
		case !errors.Is(err, errRaced):
			return needed, err
		}
		s = nil
	}
	return 0, err
}

// record is one attempt of settle.
func (f *confirmation) record(ctx context.Context, s *inspection, key, stream string, confirmed int) (needed int, err error) {
	seen, err := s.serverInfo()
	if err != nil {
		return 0, err
	}
	if seen.stream != stream {
		return 0, errChanged
	}
	text, err := s.text()
	if err == nil && text == "" && key != "" {
		err = f.explainAbsence(ctx, key)
	}
	if err != nil {
		return 0, err
	}
	last, forgot := f.view.Load(), f.forgot.Load()
	stored, err := recorded(key, text, last)
	if err != nil {
		return 0, err
	}
	if stored != nil && stored.run != seen.run && stored.replicas.most == 0 {
		seen.durable, _ = durable(ctx, f.node) // a server that does not say is waited for
	}
	c := f.guard.conn
	next := advance(stored, seen, f.recall(key, last, forgot, seen.now), c.FailoverGrace)
	if needed = next.replicas.needed(c.Replicas, seen, c.FailsOver()); confirmed < needed {
		return needed, nil
	}

	v := &view{primaryRecord: next, key: key, text: text, replication: seen.replication, taken: time.Now()}
	if key != "" && (stored == nil || next != *stored) {
		v.text = next.String()
		switch swapped, err := swap(ctx, f.node, key, text, v.text); {
		case refused(err): // what it has read still counts
			f.place.Store(&place{})
			v.key, v.text = "", ""
		case err != nil:
			return 0, err
		case !swapped:
			return 0, errRaced
		}
	}
	v.opens = time.Now().Add(next.wait.left(c.FailoverGrace, seen.now))
	f.noteReplicas(ctx, s, seen, v, last)
	v.matures = f.guard.noteUptime(ctx, f.node, s.info.Val())
	if last != nil && next.wait.since != last.wait.since {
		if f.guard.claims.has(func(c liveClaim) bool { return c.on == f.primary && c.key != "" }) {
			f.stopping.Store(&v.opens)
		}
		f.guard.claims.clear(f.primary) // their loss is accounted for
	}
	f.view.Store(v)
	f.forgot.CompareAndSwap(forgot, nil)
	return needed, nil
}

// swap goes in a pipeline, as the inspection did, so that it takes the same pool to the same server.
func swap(ctx context.Context, node *redis.Client, key, old, text string) (swapped bool, _ error) {
	cmd := redis.NewCmd(ctx, "eval", swapLua, 1, key, old, text)
	ask(ctx, node, []redis.Cmder{cmd})
	return cmd.Bool()
}

// recorded returns nil if the server has no record.
func recorded(key, text string, last *view) (*primaryRecord, error) {
	switch {
	case key == "" && last != nil:
		return &last.primaryRecord, nil
	case text == "":
		return nil, nil
	}
	r, ok := parseRecord(text)
	if !ok {
		return nil, fmt.Errorf("%w: redis: key %s is not in format %d; upgrade baton, or move what else uses that key",
			driver.ErrRefused, key, recordVersion)
	}
	return &r, nil
}

func (f *confirmation) recall(key string, last *view, forgot *time.Time, now int64) memory {
	m := memory{epoch: rand.Text()[:12]}
	if last != nil {
		// A record that has moved in a Cluster has not been lost.
		m.known, m.live = &last.primaryRecord, last.key == key && f.hasClaims()
	}
	if latest := f.latest.Load(); latest != nil && last != nil {
		m.seen = now - time.Since(latest.taken).Milliseconds()
	}
	if forgot != nil {
		m.forgot = now - time.Since(*forgot).Milliseconds()
	}
	return m
}
