package results

import (
	"fmt"
	"slices"

	"github.com/baton/baton/driver"
)

// Packages once and sqlguard store a record: a version byte, a kind, the payload's
// digest and the result.
const (
	version    = 1
	headerSize = 2 + len(Digest{})

	withResult    = 0
	withoutResult = 1
)

// Encode returns the record of a result.
func Encode(payload Digest, result []byte) []byte {
	return slices.Concat([]byte{version, withResult}, payload[:], result)
}

// EncodeNotKept returns a record that says only that the work is done.
func EncodeNotKept(payload Digest) []byte {
	return slices.Concat([]byte{version, withoutResult}, payload[:])
}

// Decode returns a record's result if it is for this payload.
func Decode(record []byte, payload Digest) (result []byte, err error) {
	switch {
	case len(record) < headerSize || record[0] != version || record[1] > withoutResult:
		return nil, fmt.Errorf("%w: the stored result is damaged, or not of format %d", driver.ErrRefused, version)
	case Digest(record[2:]) != payload:
		return nil, ErrMismatch
	case record[1] == withoutResult:
		return nil, ErrNotKept
	}
	return record[headerSize:], nil
}
