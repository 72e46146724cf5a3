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
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/queue"
)

var (
	//go:embed lua/list.lua
	listLua string

	listScript = redisconn.NewScript(formatLua + listLua)
)

const (
	listLanes = 4 // how many buckets List reads at once
	pageSize  = 500
	// firstPage is for the holders alone, of whom there is usually one.
	firstPage = 4
)

// List reads page by page, so that it never blocks the server for long. A queue
// that fits in one page is seen as it was at one moment.
func (q *queues) List(ctx context.Context, query driver.Query) ([]driver.Entry, error) {
	if query.Exact {
		return q.listName(ctx, query.Prefix, query.Holders)
	}
	var found [buckets][]driver.Entry
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listLanes)
	for i := range buckets {
		group.Go(func() (err error) {
			found[i], err = q.listBucket(ctx, i, query)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(found[:]...), nil
}

func (q *queues) listBucket(ctx context.Context, bucket int, query driver.Query) (entries []driver.Entry, err error) {
	seen := map[string]bool{} // a scan can return a field twice
	for p := (page{next: "0"}); ; {
		if p, err = q.readPage(ctx, bucket, "names", namePrefix+redisconn.Literal(query.Prefix)+"*", p.next, pageSize); err != nil {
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
				one.entries, err = q.listName(ctx, name, query.Holders)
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

func (q *queues) listName(ctx context.Context, name string, holders bool) (_ []driver.Entry, err error) {
	var l listing
	size := pageSize
	if holders {
		size = firstPage
	}
	for p := (page{}); ; size = min(4*size, pageSize) {
		if p, err = q.readPage(ctx, bucketOf(name), "claims", namePrefix+name, p.next, size); err != nil {
			return nil, err
		}
		for _, record := range p.items {
			if err := l.add(name, record, p.now); err != nil {
				return nil, err
			}
		}
		if p.next == "" || holders && l.hasAllHolders(p.reach) {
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

// hasAllHolders reports whether no claim further back can hold.
func (l *listing) hasAllHolders(reach int) bool {
	n := len(l.entries)
	if n == 0 || l.entries[n-1].State != driver.Waiting {
		return false
	}
	return l.entries[0].Mode != driver.Counted || l.entries[n-1].Mode != driver.Counted || reach >= 0 && n >= reach
}

// A page is a reply of lua/list.lua.
type page struct {
	now   time.Time
	next  string
	items []string
	reach int
}

func (q *queues) readPage(ctx context.Context, bucket int, what, which, from string, size int) (page, error) {
	reply, err := q.conn.Run(ctx, listScript, q.keys[bucket:bucket+1], what, which, from, size)
	if err != nil {
		return page{}, err
	}
	parts, _ := reply.Slice()
	if len(parts) != 4 {
		return page{}, fmt.Errorf("redis: unexpected reply %v", reply.Val())
	}
	now, _ := parts[0].(int64)
	reach, _ := parts[3].(int64)
	p := page{now: time.UnixMicro(now), reach: int(reach)}
	p.next, _ = parts[1].(string)
	items, _ := parts[2].([]any)
	for _, item := range items {
		text, _ := item.(string)
		p.items = append(p.items, text)
	}
	return p, nil
}
