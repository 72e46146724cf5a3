package singlekey

import (
	"crypto/sha1"
	"encoding/hex"
	"regexp"
	"strconv"
	"time"

	"github.com/baton/baton/driver"
)

const (
	// maxValue is above any record of baton's and any random ID. A longer
	// value is somebody's data.
	maxValue = 512
	// foreignID begins the ID of a key that baton did not write.
	foreignID = "foreign:"
	otherHash = "is a hash that lacks an RLock's one field or its TTL"
)

// These match what claim.lua writes and reads.
var (
	versioned  = regexp.MustCompile(`^baton/(\d+) `)
	recordForm = regexp.MustCompile(`(?s)^baton/1 ([[:xdigit:]]+) (\d+) (\d+) \d+ (\d+) (.*)$`)
	expiryForm = regexp.MustCompile(`^(\d{13})(\.\d+)?$`)
)

// A reading is what the server showed of one lock key.
type reading struct {
	key   string
	kind  string // as TYPE says
	value string // cut off after maxValue+1 bytes
	ttl   int64  // as PTTL says
	side  string
}

// entry returns the claim in the key, if there is one. It fails for a key that
// Release must not be pointed at.
func (d *Driver) entry(r reading) (e driver.Entry, held bool, err error) {
	const missing = -2
	switch {
	case r.ttl == missing:
		return e, false, nil
	case r.kind != d.layout.kind():
		return e, false, notALock(r.key, "is a "+r.kind)
	case d.layout == Redisson && r.value == "":
		return e, false, notALock(r.key, otherHash)
	case len(r.value) > maxValue:
		return e, false, notALock(r.key, "has a value of over "+strconv.Itoa(maxValue)+" bytes")
	}
	e = driver.Entry{Name: r.key[len(d.prefix):], State: driver.Holding}
	if r.ttl >= 0 {
		e.Expires = time.UnixMilli(time.Now().UnixMilli() + r.ttl)
	}
	record, expired := r.value, false
	if d.layout == Timestamp {
		record = ""
		if m := expiryForm.FindStringSubmatch(r.value); m != nil {
			e.Expires = time.UnixMilli(number(m[1]))
			record, expired = r.side, time.Until(e.Expires) < 0
		}
	}
	if m := recordForm.FindStringSubmatch(record); m != nil {
		e.ID, e.Token, e.Since, e.Owner = m[1], number(m[2]), time.UnixMilli(number(m[3])), m[5]
		e.Released = m[4] == "0"
		return e, true, nil
	}
	if m := versioned.FindStringSubmatch(record); m != nil && m[1] != "1" {
		return e, false, unknownVersion(r.key, m[1])
	}
	if d.layout == Redisson { // its client and thread, which are no secret
		e.Owner = r.value
	}
	// Elsewhere the value is the foreign holder's secret. SHA-1 is the one hash
	// that a script can compute.
	sum := sha1.Sum([]byte(r.value))
	e.ID = foreignID + hex.EncodeToString(sum[:])
	return e, !expired, nil
}

// number parses text that is known to be digits.
func number(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}
