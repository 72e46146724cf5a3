package recipe

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redisconn"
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
)

const (
	reserved      = "baton:recipe:"
	privatePrefix = "baton:redlock:"
)

func (l Layout) prefix() string {
	if l == Private {
		return privatePrefix
	}
	return ""
}

// keys returns the script's KEYS for a name.
func (d *Driver) keys(name string) ([]string, error) {
	key := d.layout.prefix() + name
	if strings.HasPrefix(key, reserved) {
		return nil, fmt.Errorf("%w name: in this layout, keys that begin with %q are baton's own", driver.ErrInvalid, reserved)
	}
	keys := []string{key, d.beside(key) + "token"}
	if d.layout == Timestamp {
		keys = append(keys, d.sideKey(key))
	}
	return keys, nil
}

func (d *Driver) sideKey(key string) string { return d.beside(key) + "claim:" + key }

// beside returns a prefix for keys that one script can use together with key.
// The name itself cannot serve as the hash tag, since it may contain braces.
func (d *Driver) beside(key string) string {
	if !d.conn.IsCluster() {
		return reserved + "{all}:"
	}
	return reserved + "{" + strconv.Itoa(int(tags()[redisconn.Slot(key)])) + "}:"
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
