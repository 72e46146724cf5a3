package idempotent

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/httpguard"
)

const (
	recordVersion = 1
	maxRecord     = 8 << 20 // what every driver.Responses takes
)

// A record is a stored response. Its format is
//
//	version byte, payload digest, status, number of headers, headers, body
//
// and a header is its name, the number of its values, and the values. Numbers
// are varints, and each string follows its length: a header need not be UTF-8.
//
// A request's essence, if it is not its payload, is kept in the name of a header
// without values. No client is sent that.
type record struct {
	payload digest // of the request that it answered
	status  int
	header  http.Header // one without values was removed by the handler
	body    []byte
}

func problemRecord(p httpguard.Problem) *record {
	return &record{status: p.Status, header: http.Header{"Content-Type": {httpguard.ProblemType}}, body: p.Body()}
}

// valueFor returns what to store as the answer to q.
func (rec *record) valueFor(q *request) []byte {
	if rec.payload = q.payload; q.essence != q.payload {
		rec.header[essenceHeader(q)] = nil
	}
	return rec.encode()
}

func (rec *record) answers(q *request) bool {
	_, sameEssence := rec.header[essenceHeader(q)]
	return sameEssence || rec.payload == q.payload || rec.payload == q.essence
}

const essencePrefix = "Baton-Essence-"

func essenceHeader(q *request) string { return essencePrefix + q.essence.String() }

// replay calls amend when the header is complete.
func (rec *record) replay(w http.ResponseWriter, amend func()) {
	for name, values := range rec.header {
		if name == setCookie {
			values = slices.Concat(w.Header()[name], values)
		}
		if !strings.HasPrefix(name, essencePrefix) {
			w.Header()[name] = values
		}
	}
	amend()
	w.Header().Set("Idempotent-Replayed", "true")
	w.WriteHeader(rec.status)
	_, _ = w.Write(rec.body)
}

func (rec *record) encode() []byte {
	b := append([]byte{recordVersion}, rec.payload[:]...)
	b = binary.AppendUvarint(b, uint64(rec.status))
	b = binary.AppendUvarint(b, uint64(len(rec.header)))
	for _, name := range slices.Sorted(maps.Keys(rec.header)) {
		b = appendString(b, name)
		b = binary.AppendUvarint(b, uint64(len(rec.header[name])))
		for _, value := range rec.header[name] {
			b = appendString(b, value)
		}
	}
	return append(b, rec.body...)
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

var errDamaged = errors.New("the stored response is damaged")

func decodeRecord(b []byte) (*record, error) {
	if len(b) > 0 && b[0] != recordVersion {
		return nil, fmt.Errorf("%w: the stored response has format %d, and this program reads only %d", driver.ErrRefused, b[0], recordVersion)
	}
	if len(b) < 1+sha256.Size {
		return nil, errDamaged
	}
	d := decoder{rest: b[1+sha256.Size:]}
	rec := &record{payload: digest(b[1:]), status: d.number(999), header: http.Header{}}
	for range d.number(len(d.rest)) {
		name := d.string()
		var values []string
		for range d.number(len(d.rest)) {
			values = append(values, d.string())
		}
		rec.header[name] = values
	}
	if d.damaged || rec.status < 200 {
		return nil, errDamaged
	}
	rec.body = d.rest
	return rec, nil
}

// A decoder gives zero values once it has met damage.
type decoder struct {
	rest    []byte
	damaged bool
}

func (d *decoder) number(most int) int {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v > uint64(most) {
		d.rest, d.damaged = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return int(v)
}

func (d *decoder) string() string {
	n := d.number(len(d.rest))
	if n > len(d.rest) {
		d.rest, d.damaged = nil, true
		return ""
	}
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}
