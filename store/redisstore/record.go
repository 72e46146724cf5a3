package redisstore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/failover"
	"github.com/baton/baton/internal/storekit/batch"
)

// This file is the Go side of lua/format.lua.

// tags are the buckets' hash tags. Tag i falls in the middle of the ith of 32
// equal ranges of Cluster slots, so shards get buckets in proportion to their
// slots. They are part of the stored format, as is bucketOf.
var tags = [...]string{
	"10", "263", "25", "32", "171", "166", "58", "153", "11", "262", "24", "33", "170", "167", "59", "152",
	"102", "115", "137", "5", "63", "74", "56", "41", "103", "114", "136", "4", "62", "75", "57", "40",
}

const (
	buckets       = len(tags)
	version       = 1
	idSize        = 32
	clientSize    = 16
	headerField   = "#"
	namePrefix    = "n"
	namespace     = "baton:"
	channelPrefix = namespace + "wake:"
	queueMark     = 2 // the first byte of a name's field when its claims have fields of their own
)

// The kinds of call.
const (
	opEnqueue byte = iota + 1
	opTry
	opRenew
	opRelease
	opRenewHeld
	opRevoke

	// Only the script has these: a try with cargo, and a release with a result or with none.
	opMark
	opStore
	opUnmark
)

func bucketOf(name string) int { return int(crc32.ChecksumIEEE([]byte(name)) % uint32(buckets)) }

func bucketKey(i int) string { return namespace + "{" + tags[i] + "}:locks" }

// A call is one operation of a batch. The TTL of a release is its delay.
type call struct {
	driver.Claim
	op     byte
	bucket int

	mayMake bool // its bucket, if that is absent
}

func (c *call) need() failover.Need {
	switch {
	case c.op == opRenew || c.op == opRenewHeld:
		return failover.Inspection // a claim that is gone may have been flushed
	case c.op == opRelease && c.TTL == 0 && c.Cargo == nil:
		return failover.Nothing // if a failover forgets it, that costs only time
	}
	return failover.Replicas
}

// counts reports whether an answer is good without the replicas' confirmation. A replay
// has changed nothing, and a mark that a failover brings back only refuses a retry.
func (c *call) counts(a *answer) bool {
	return c.op == opRelease && c.TTL == 0 && !c.stores() || a.replays()
}

// begins reports whether the answer can begin a hold.
func (c *call) begins() bool { return !c.Held && c.op != opRelease && c.op != opRevoke }

func (c *call) urgent() bool { return c.op == opRenewHeld }

func (c *call) more() bool { return c.More }

func (c *call) key() string {
	if c.op != opRenewHeld {
		return ""
	}
	return batch.RenewalKey(c.Claim)
}

// appendTo writes the call as CALL, with TERMS if it adds a claim.
func (c *call) appendTo(b []byte, client string) []byte {
	duration := math.Float64bits(float64(max(c.TTL, c.Keep).Microseconds()))
	op := c.op
	if c.Cargo != nil {
		op, _ = c.load()
	}
	b = append(append(b, op), c.ID...)
	b = binary.BigEndian.AppendUint64(b, duration)
	if c.op > opTry {
		return append(b, 0, 0)
	}
	b = binary.BigEndian.AppendUint16(b, uint16(8+1+4+clientSize+len(c.Owner)))
	b = binary.BigEndian.AppendUint64(b, duration)
	b = binary.BigEndian.AppendUint32(append(b, byte(c.Mode)), uint32(c.Limit))
	return append(append(b, client...), c.Owner...)
}

// A reader takes a record apart. Past the end it gives zeros, and notes that.
type reader struct {
	rest  string
	short bool
}

func (r *reader) take(n int) string {
	if n < 0 || n > len(r.rest) {
		r.short = true
		return strings.Repeat("\x00", max(n, 0))
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) number() int64 {
	return int64(math.Float64frombits(binary.BigEndian.Uint64([]byte(r.take(8)))))
}

func (r *reader) skipLink() {
	r.take(strings.IndexByte(r.rest, 0))
	r.take(1)
}

// A header is the part of a bucket's header that Go reads.
type header struct{ token, claims int64 }

func decodeHeader(record string) (h header) {
	if r := (reader{rest: record}); r.take(1)[0] == version {
		h.token = r.number()
		r.number() // keep
		h.claims = r.number()
	}
	return h
}

// decodeClaim leaves the state to the caller, since the stored one does not
// show the lapses ahead.
func decodeClaim(name, record string) (driver.Entry, error) {
	r, e := reader{rest: record}, driver.Entry{Name: name}
	r.take(1) // state
	e.Expires = time.UnixMicro(r.number())
	e.ID = r.take(idSize)
	e.Released = r.take(1) != "\x00"
	e.Token = r.number()
	e.Since = time.UnixMicro(r.number())
	r.skipLink()
	r.skipLink()
	r.number() // TTL
	e.Mode = driver.Mode(r.take(1)[0])
	e.Limit = int(binary.BigEndian.Uint32([]byte(r.take(4))))
	r.take(clientSize)
	if e.Owner = r.rest; r.short {
		return e, fmt.Errorf("%w: redis: a claim on %q in key %s is damaged", driver.ErrRefused, name, bucketKey(bucketOf(name)))
	}
	return e, nil
}
