package singlekey

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

// A Layout says how a lock is kept in its key.
type Layout uint8

// The layouts.
const (
	// Plain is SET name value NX PX ttl.
	Plain Layout = iota
	// Timestamp keeps the expiry, in milliseconds since 1970, as the value
	// of a key that has no TTL.
	Timestamp
	// Private is Plain under a prefix that no other client uses.
	Private
	// Redisson is a hash with one field and a TTL, as RLock and RFencedLock keep it.
	Redisson
)

// kind returns the type of a lock's key, as TYPE says it.
func (l Layout) kind() string {
	if l == Redisson {
		return "hash"
	}
	return "string"
}

const (
	reserved      = "baton:recipe:"
	privatePrefix = "baton:redlock:"
)

// keys returns the script's KEYS for a name.
func (d *Driver) keys(name string) ([]string, error) {
	key := d.prefix + name
	if own := d.reservation(key); own != "" {
		return nil, fmt.Errorf("%w name: in this layout, keys that begin with %q are reserved", driver.ErrInvalid, own)
	}
	keys := []string{key, d.counterKey(key)}
	if d.layout == Timestamp {
		keys = append(keys, d.sideKey(key))
	}
	return keys, nil
}

// reservation returns the beginning of a key that no lock may have, or "".
func (d *Driver) reservation(key string) string {
	switch {
	case strings.HasPrefix(key, d.conn.Namespace):
		return d.conn.Namespace
	case d.layout == Redisson && strings.HasPrefix(key, redissonCounter):
		return redissonCounter
	}
	return ""
}

func (d *Driver) counterKey(key string) string {
	if d.layout == Redisson {
		// Stray braces put Redisson's counter in another slot. It cannot use such a name in a Cluster.
		if theirs := redissonName(redissonCounter, key); !d.sharded.Load() || redisconn.Slot(theirs) == redisconn.Slot(key) {
			return theirs
		}
	}
	return d.beside(key) + "token"
}

func (d *Driver) sideKey(key string) string { return d.beside(key) + "claim:" + key }

// beside returns a prefix for keys that one script can use together with key.
// The name itself cannot serve as the hash tag, since it may contain braces.
func (d *Driver) beside(key string) string {
	if !d.sharded.Load() {
		return d.conn.Namespace + "{all}:"
	}
	return d.conn.Namespace + "{" + strconv.Itoa(int(tags()[redisconn.Slot(key)])) + "}:"
}

// noteCrossSlot reports whether err shows a Cluster, and remembers that.
func (d *Driver) noteCrossSlot(err error) bool {
	crossed := errors.Is(err, redisconn.ErrCrossSlot)
	if crossed {
		d.sharded.Store(true)
	}
	return crossed
}

// rekey returns other keys to try, or nil, after a call with these has failed.
func (d *Driver) rekey(name string, keys []string, err error) []string {
	if !d.noteCrossSlot(err) {
		return nil
	}
	if other, _ := d.keys(name); !slices.Equal(other, keys) {
		return other
	}
	return nil
}

// tags has, for each slot, the least positive number that hashes to it.
var tags = sync.OnceValue(func() *[redisconn.Slots]int32 {
	var table [redisconn.Slots]int32
	for n, found := 1, 0; found < len(table); n++ {
		if tag := &table[redisconn.Slot(strconv.Itoa(n))]; *tag == 0 {
			*tag = int32(n)
			found++
		}
	}
	return &table
})
