package redisstore

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/queue"
	"github.com/baton/baton/internal/redisconn"
)

var (
	//go:embed lua/list.lua
	listLua string

	listScript = redisconn.NewScript(formatLua + listLua)
)

// listLanes is how many buckets List reads at once.
const listLanes = 4

// List reads page by page, so that it never blocks the server for long. A queue
// that fits in one page is seen as it was at one moment.
func (q *queues) List(ctx context.Context, query driver.Query) ([]driver.Entry, error) {
	if query.Exact {
		return q.listName(ctx, query.Prefix)
	}
	var found [buckets][]driver.Entry
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listLanes)
	for i := range buckets {
		group.Go(func() (err error) {
			found[i], err = q.listBucket(ctx, i, query.Prefix)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(found[:]...), nil
}

func (q *queues) listBucket(ctx context.Context, bucket int, prefix string) (entries []driver.Entry, err error) {
	seen := map[string]bool{} // a scan can return a field twice
	for p := (page{next: "0"}); ; {
		if p, err = q.readPage(ctx, bucket, "names", namePrefix+redisconn.Literal(prefix)+"*", p.next); err != nil {
			return nil, err
		}
		for pair := range slices.Chunk(p.items, 2) {
			name, value := strings.TrimPrefix(pair[0], namePrefix), pair[1]
			if seen[name] {
				continue
			}
			seen[name] = true
			var one listing
			if value != "" && value[0] == queueMark {
				one.entries, err = q.listName(ctx, name)
			} else {
				err = one.add(name, value, p.now)
			}
			if err != nil {
				return nil, err
			}
			entries = append(entries, one.entries...)
		}
		if p.next == "0" {
			return entries, nil
		}
	}
}

func (q *queues) listName(ctx context.Context, name string) (_ []driver.Entry, err error) {
	var l listing
	for p := (page{}); ; {
		if p, err = q.readPage(ctx, bucketOf(name), "claims", namePrefix+name, p.next); err != nil {
			return nil, err
		}
		for _, record := range p.items {
			if err := l.add(name, record, p.now); err != nil {
				return nil, err
			}
		}
		if p.next == "" {
			return l.entries, nil
		}
	}
}

// A listing gathers the live claims of one name.
type listing struct {
	entries []driver.Entry
	walk    queue.Walk
	last    int64 // token; a page starts over at the head if its first claim has left
}

func (l *listing) add(name, record string, now time.Time) error {
	e, err := decodeClaim(name, record)
	if err == nil && e.Token > l.last && e.Expires.After(now) {
		e.State = l.walk.Next(e.Mode, e.Limit)
		l.entries, l.last = append(l.entries, e), e.Token
	}
	return err
}

// A page is a reply of lua/list.lua.
type page struct {
	now   time.Time
	next  string
	items []string
}

func (q *queues) readPage(ctx context.Context, bucket int, what, which, from string) (page, error) {
	reply, err := q.conn.Run(ctx, listScript, q.keys[bucket:bucket+1], what, which, from)
	if err != nil {
		return page{}, err
	}
	parts, _ := reply.Slice()
	if len(parts) != 3 {
		return page{}, fmt.Errorf("redis: unexpected reply %v", reply.Val())
	}
	now, _ := parts[0].(int64)
	p := page{now: time.UnixMicro(now)}
	p.next, _ = parts[1].(string)
	items, _ := parts[2].([]any)
	for _, item := range items {
		text, _ := item.(string)
		p.items = append(p.items, text)
	}
	return p, nil
}
