package redisstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/baton/baton/driver"
)

// This file is the Go side of lua/cargo.lua.

var errSharded = fmt.Errorf("%w: redis: a result and its lock can lie on different shards", errors.ErrUnsupported)

// Carries implements [driver.Carrier]. It is true for baton's own layout, unless the
// server is a Cluster.
func (s *Store) Carries() bool {
	q, own := s.lockDriver.(*queues)
	return own && !q.sharded.Load()
}

// stores reports whether the call is a release with a result.
func (c *call) stores() bool { return c.op == opRelease && c.Cargo != nil && c.Cargo.Result != nil }

// load returns what the script calls a call with cargo, and the value that goes with it.
func (c *call) load() (op byte, value []byte) {
	switch {
	case c.op == opTry:
		return opMark, c.Cargo.Mark
	case c.stores():
		return opStore, c.Cargo.Result
	}
	return opUnmark, c.Cargo.Mark
}

// cargoSize is at least what appendCargo adds.
func (c *call) cargoSize() int {
	if c.Cargo == nil {
		return 0
	}
	return 24 + len(c.Cargo.Mark) + len(c.Cargo.Result)
}

// places keeps a batch near 200 KiB, since renewals travel in it.
func (c *call) places() int { return 1 + c.cargoSize()/(2<<10) }

// appendCargo writes CARGO.
func (c *call) appendCargo(b []byte) []byte {
	_, value := c.load()
	b = append(binary.BigEndian.AppendUint32(b, uint32(len(value))), value...)
	return append(strconv.AppendInt(b, milliseconds(c.Cargo.Keep), 10), 0)
}

// appendValueKeys adds the keys of the calls' cargo, if there is any, after one that no value has.
func (q *queues) appendValueKeys(keys []string, calls []*pending) []string {
	prefix, n, size := q.values.prefix, 0, 0
	for _, c := range calls {
		if cargo := c.In.Cargo; cargo != nil {
			n, size = n+2, size+2*len(prefix)+len(cargo.ResultKey)+len(cargo.MarkKey)
		}
	}
	if n == 0 {
		return keys
	}
	keys = append(append(make([]string, 0, len(keys)+1+n), keys...), prefix)
	var all strings.Builder // one allocation for them all
	all.Grow(size)
	for _, c := range calls {
		if cargo := c.In.Cargo; cargo != nil {
			for _, key := range [...]string{cargo.ResultKey, cargo.MarkKey} {
				from := all.Len()
				all.WriteString(prefix)
				all.WriteString(key)
				keys = append(keys, all.String()[from:])
			}
		}
	}
	return keys
}

// readFound reads RESULT with a size and a value, or MARKED with a token and a mark.
func readFound(reply []any) answer {
	number, _ := reply[1].(int64)
	value, _ := reply[2].(string)
	if reply[0] == int64(replyMarked) {
		return answer{Status: driver.Status{State: driver.Holding, Token: number, Found: &driver.Found{Mark: []byte(value)}}}
	}
	found := &driver.Found{Size: int(number)}
	if found.Size == len(value) {
		found.Result = []byte(value)
	}
	return answer{Status: driver.Status{State: driver.Busy, Found: found}}
}

// replays reports whether a try found a result, and so never looked at the lock.
func (a *answer) replays() bool { return a.State == driver.Busy && a.Found != nil }

// releaseApart is for a claim that was made before the server turned out to be sharded.
func (q *queues) releaseApart(ctx context.Context, r driver.Release) (err error) {
	if c := r.Cargo; c.Result == nil {
		_, err = q.values.SwapResponse(ctx, c.MarkKey, c.Mark, nil, 0)
	} else if err = q.values.SaveResponse(ctx, c.ResultKey, c.Result, c.Keep); err == nil {
		err = q.values.ForgetResponse(ctx, c.MarkKey)
	}
	if err != nil {
		return err
	}
	r.Cargo = nil
	return q.Release(ctx, r)
}
