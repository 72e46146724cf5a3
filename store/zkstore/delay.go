package zkstore

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/driver"
)

// A node cannot leave its session, and has no time to live. So a delayed release
// writes a mark behind the owner label, and the delay runs from that write. Whoever
// finds it over removes the node: a waiter, a try, List, a revocation or the holder.
//
// The mark has its own format version, and reads well where it is taken for a label.
const markFormat = "%s (released 1: %d ms)"

var markPattern = regexp.MustCompile(`(?s)^(.*) \(released 1: (\d{1,12}) ms\)$`)

// A content is what a claim's node holds.
type content struct {
	*zk.Stat
	owner string
	delay time.Duration // zero unless it is released
	left  time.Duration // of the delay, by the servers' clock; set by readLive
}

func parseContent(data []byte, stat *zk.Stat) content {
	if stat.Version > 0 { // so a label that looks like a mark is none
		if m := markPattern.FindSubmatch(data); m != nil {
			ms, _ := strconv.ParseInt(string(m[2]), 10, 64) // the pattern bounds it
			return content{Stat: stat, owner: string(m[1]), delay: time.Duration(ms) * time.Millisecond}
		}
	}
	return content{Stat: stat, owner: string(data)}
}

func (n content) released() bool { return n.delay > 0 }

// end allows for the millisecond that ZooKeeper drops from a time.
func (n content) end() time.Time { return time.UnixMilli(n.Mtime + 1).Add(n.delay) }

// readLive reads a claim's node, and removes it if its delay is over. It then returns
// zk.ErrNoNode. With zk.ErrNoAuth, the content is set if the node could be read.
func (c *conn) readLive(key string) (content, error) {
	for {
		data, stat, err := c.zk.Get(key)
		if err != nil {
			return content{}, err
		}
		found := parseContent(data, stat)
		if !found.released() {
			return found, nil
		}
		marker, err := c.touch() // only a write shows the servers' clock
		if err != nil {
			return found, err
		}
		if found.left = found.end().Sub(time.UnixMilli(marker.Mtime)); found.left > 0 {
			return found, nil
		}
		switch err := c.zk.Delete(key, stat.Version); {
		case err == nil:
			return content{}, zk.ErrNoNode
		case !errors.Is(err, zk.ErrBadVersion): // or else its holder has asked for more time
			return found, err
		}
	}
}

// removeLater releases one of baton's claims with a delay.
func (c *conn) removeLater(key string, r driver.Release) error {
	for {
		found, err := c.readLive(key)
		switch {
		case err != nil:
		case !r.Revoke || !found.released():
			ms := (r.After + time.Millisecond - 1).Milliseconds()
			_, err = c.zk.Set(key, fmt.Appendf(nil, markFormat, found.owner, ms), found.Version)
		case min(found.left-time.Millisecond, found.delay) > r.After: // a new leader's clock may be behind
			err = c.zk.Delete(key, found.Version)
		}
		if !errors.Is(err, zk.ErrBadVersion) {
			return err
		}
	}
}
