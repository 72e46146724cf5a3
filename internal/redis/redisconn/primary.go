package redisconn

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
)

// The numbers below allTags, as hash tags, lead to every slot of a Cluster. Only
// someTags are tried for a node that may have no slot.
const allTags, someTags = 1 << 17, 1 << 12

var (
	//go:embed swap.lua
	swapLua string

	errChanged = errors.New("the primary has changed")
	errRaced   = errors.New("the record of the primary keeps changing")
	errNoPlace = errors.New("redis: the Cluster's slots are moving, and nothing new is granted on this node until they have")
)

// A primary is what a client knows of the server behind one address.
type primary struct {
	view   atomic.Pointer[view]
	place  atomic.Pointer[place]
	latest atomic.Pointer[roll]
	probed atomic.Pointer[time.Time] // when it last waited for a replica that is joining
	forgot atomic.Pointer[time.Time] // a sign that is not in the record yet
	turn   chan struct{}             // held while view is brought up to date
}

// A view is the record as the client last saw it.
type view struct {
	reign
	key, text string
	census    census
	taken     time.Time
	opens     time.Time // nothing new is granted before this
}

// A place is where the record is kept. With no key, the user may not keep it, and
// only the client has it.
type place struct {
	key string
	tag int
}

// A roll is the result of the latest survey.
type roll struct {
	census
	taken  time.Time
	needed int
}

func newPrimary() *primary { return &primary{turn: make(chan struct{}, 1)} }

func (c *Conn) primaryOf(node *redis.Client) *primary {
	if c.sole != nil {
		return c.sole
	}
	p, ok := c.primaries.Load(node.Options().Addr)
	if !ok {
		p, _ = c.primaries.LoadOrStore(node.Options().Addr, newPrimary())
	}
	return p.(*primary)
}

// placeOf picks the first tag in a range that the node serves, so that all clients
// pick the same. It returns nil if the client knows of none.
func (c *Conn) placeOf(ctx context.Context, node *redis.Client, tag, tags int) *place {
	if c.cluster == nil {
		return &place{key: c.reignKey("all")}
	}
	if hashTag(c.Prefix) != "" { // it overrides ours, so all tags lead to one slot
		tags = 1
	}
	for ; tag < tags; tag++ {
		key := c.reignKey(strconv.Itoa(tag))
		if owner, err := c.cluster.MasterForKey(ctx, key); err != nil {
			break
		} else if owner.Options().Addr == node.Options().Addr {
			return &place{key, tag}
		}
	}
	return nil
}

func (c *Conn) reignKey(tag string) string { return c.Namespace + "{" + tag + "}:reign" }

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
	s, at := f.survey, f.at
	if at == nil || s.clock == nil || f.view.Load() != f.before {
		s = nil
	}
	for range maxHops {
		if s == nil {
			var commands []redis.Cmder
			if at = f.place.Load(); at == nil {
				return 0, errNoPlace
			}
			s, commands = newSurvey(ctx, at.key, true)
			ask(ctx, f.node, commands)
		}
		needed, err = f.record(ctx, s, at.key, stream, confirmed)
		_, moved := redis.IsMovedError(err)
		_, moving := redis.IsAskError(err)
		switch {
		case (moved || moving) && f.conn.cluster != nil:
			f.place.Store(f.conn.placeOf(ctx, f.node, at.tag+1, at.tag+someTags))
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
func (f *confirmation) record(ctx context.Context, s *survey, key, stream string, confirmed int) (needed int, err error) {
	seen, err := s.sighting()
	if err != nil {
		return 0, err
	}
	if seen.stream != stream {
		return 0, errChanged
	}
	text, err := s.text()
	if err != nil {
		return 0, err
	}
	last, forgot := f.view.Load(), f.forgot.Load()
	stored, err := recorded(key, text, last)
	if err != nil {
		return 0, err
	}
	if stored != nil && stored.run != seen.run && stored.most == 0 {
		seen.durable, _ = durable(ctx, f.node) // a server that does not say is waited for
	}
	next := f.conn.advance(stored, seen, f.recall(key, last, forgot, seen.now))
	if needed = f.conn.needs(next, seen, f.conn.failsOver()); confirmed < needed {
		return needed, nil
	}

	v := &view{reign: next, key: key, text: text, census: seen.census, taken: time.Now()}
	if key != "" && (stored == nil || next != *stored) {
		v.text = next.String()
		switch swapped, err := f.node.Eval(ctx, swapLua, []string{key}, text, v.text).Bool(); {
		case refused(err): // what it has read still counts
			f.place.Store(&place{})
			v.key, v.text = "", ""
		case err != nil:
			return 0, err
		case !swapped:
			return 0, errRaced
		}
	}
	v.opens = time.Now().Add(f.conn.rest(next, seen.now))
	if last != nil && next.since != last.since {
		f.conn.Claims.clear(f.primary) // their loss is accounted for
	}
	f.view.Store(v)
	f.forgot.CompareAndSwap(forgot, nil)
	return needed, nil
}

// recorded returns nil if the server has no record.
func recorded(key, text string, last *view) (*reign, error) {
	switch {
	case key == "" && last != nil:
		return &last.reign, nil
	case text == "":
		return nil, nil
	}
	r, ok := parseReign(text)
	if !ok {
		return nil, fmt.Errorf("%w: redis: key %s is not in format %d; upgrade baton, or move what else uses that key",
			driver.ErrRefused, key, reignVersion)
	}
	return &r, nil
}

func (f *confirmation) recall(key string, last *view, forgot *time.Time, now int64) memory {
	m := memory{epoch: rand.Text()[:12]}
	if last != nil {
		// A record that has moved in a Cluster has not been lost.
		m.known, m.live = &last.reign, last.key == key && f.conn.Claims.Any()
	}
	if latest := f.latest.Load(); latest != nil && last != nil {
		m.seen = now - time.Since(latest.taken).Milliseconds()
	}
	if forgot != nil {
		m.forgot = now - time.Since(*forgot).Milliseconds()
	}
	return m
}
