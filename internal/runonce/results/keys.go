// Package results has the keys, limits and records of stored results, which packages
// once, idempotent and sqlguard share.
package results

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// The limits of a key, of a result, and of the time for which it is kept.
const (
	MaxKey      = 512
	MaxResult   = 7 << 20
	MaxDuration = 366 * 24 * time.Hour
)

// Package once documents these.
var (
	ErrMismatch = errors.New("the key was used with another payload")
	ErrNotKept  = errors.New("the work is done, and its result was not kept")
)

// A Digest stands for a list of byte strings, and reveals nothing of them.
type Digest [sha256.Size]byte

// Hash puts each part's length before it, so that no two lists run together.
// It is part of every stored format.
func Hash(parts ...[]byte) Digest {
	h := sha256.New()
	var length [binary.MaxVarintLen64]byte
	for _, part := range parts {
		h.Write(binary.AppendUvarint(length[:0], uint64(len(part))))
		h.Write(part)
	}
	return Digest(h.Sum(nil))
}

// String returns 64 hex digits.
func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// OncePrefix begins the names of the locks of package once, and of "baton run --once".
const OncePrefix = "once/"

// OnceID is the stored ID of one of their keys.
func OnceID(scope, key string) string {
	return Hash([]byte("once"), []byte(scope), []byte(key)).String()
}

// CheckKey does not quote the key, which can be a secret.
func CheckKey(key string) error {
	if key == "" || len(key) > MaxKey {
		return fmt.Errorf("%w key: it has %d bytes, and must have 1 to %d", driver.ErrInvalid, len(key), MaxKey)
	}
	return nil
}

// CheckResult reports a result that is too large to keep.
func CheckResult(result []byte) error {
	if len(result) > MaxResult {
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrNotKept, len(result), MaxResult)
	}
	return nil
}

// Within reports an option's value that is out of range.
func Within[T int | time.Duration](option string, v, least, most T) error {
	if v < least || v > most {
		return fmt.Errorf("%w option %s(%v): it must be from %v to %v", driver.ErrInvalid, option, v, least, most)
	}
	return nil
}
