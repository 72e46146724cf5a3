package cas

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/queue"
)

const (
	format = 1

	lockPrefix     = "lock-"
	responsePrefix = "response-"
	maxSlug        = 100

	// idleSize is above the body of a record without claims, and below any other.
	idleSize = 128
	// claimSize is above an encoded claim without its owner, and headerSize
	// above the rest of a record. So a renewal never outgrows what a join left.
	claimSize  = 160
	headerSize = 4 << 10

	// A record has room for so many tags of so many letters within idleSize.
	tags, tagSize = 5, 10

	// retention is how far the store's clock must be past a record's last
	// token before the record may go. A new one then starts above that token.
	retention = 10 * time.Second
)

// A record is the queue of one name, or one stored response. Times are Unix
// microseconds on the store's clock.
type record struct {
	Format int `json:"format"`

	// Nonce is the random tags of the latest writes, newest first. Some stores derive
	// the version from the body, and a writer can tell by it that its write was stored.
	Nonce string `json:"nonce"`

	Name   string  `json:"name,omitempty"` // left out while there are no claims
	Token  int64   `json:"token,omitempty"`
	Writes int64   `json:"writes,omitempty"`
	Claims []claim `json:"claims,omitempty"`

	Value   []byte `json:"value,omitempty"`
	Expires int64  `json:"expires,omitempty"`

	version string // empty if it does not exist
}

type claim struct {
	ID       string      `json:"i"`
	Token    int64       `json:"t"`
	Since    int64       `json:"s"`
	Expires  int64       `json:"e"`
	Owner    string      `json:"o"`
	Mode     driver.Mode `json:"m,omitempty"`
	Limit    int         `json:"l,omitempty"`
	Released bool        `json:"r,omitempty"`

	// Stopping marks a claim that cannot be renewed, and whose holder may be at
	// work. A client that does not know the field drops it when it writes.
	Stopping bool `json:"x,omitempty"`

	// Unproven marks a claim that came with the record's creation and has not
	// been renewed. Had that write been delayed beyond the retention, the
	// name could have been used and removed meanwhile, with greater tokens.
	Unproven bool `json:"u,omitempty"`
}

func (c *claim) renewable() bool { return !c.Released && !c.Stopping }

// slug keeps what every store allows in a key, and maps a prefix to a prefix.
func slug(name string) string {
	text := []byte(name[:min(len(name), maxSlug)])
	for i, b := range text {
		switch {
		case 'A' <= b && b <= 'Z':
			text[i] += 'a' - 'A'
		case (b < 'a' || b > 'z') && (b < '0' || b > '9'):
			text[i] = '-'
		}
	}
	return string(text)
}

func lockKey(name string) string { return lockPrefix + slug(name) + "-" + digest(name) }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func decode(key string, stored Record) (*record, error) {
	r := &record{version: stored.Version}
	if r.version == "" {
		return r, nil
	}
	if err := json.Unmarshal(stored.Body, r); r.Format > format {
		return nil, fmt.Errorf("%w: record %s has format %d, and this version of baton knows %d; upgrade it", driver.ErrRefused, key, r.Format, format)
	} else if err != nil || r.Format != format {
		return nil, fmt.Errorf("%w: record %s is damaged or not baton's; remove it once nobody holds its lock", driver.ErrRefused, key)
	}
	return r, nil
}

// next returns a copy to store in the record's place.
func (r *record) next() *record {
	next := *r
	if next.Writes++; len(next.Claims) == 0 {
		next.Name = ""
	}
	return &next
}

// hasLapsed reports whether the lease of any claim has ended by the time t.
func (r *record) hasLapsed(t int64) bool {
	return slices.ContainsFunc(r.Claims, func(c claim) bool { return c.Expires <= t })
}

func (r *record) encode() []byte {
	r.Format, r.Nonce = format, rand.Text()[:tagSize]+r.Nonce[:min(len(r.Nonce), (tags-1)*tagSize)]
	body, _ := json.Marshal(r) // strings and numbers always encode
	return body
}

// descendsFrom reports whether one of the latest writes of r stored the record written.
func (r *record) descendsFrom(written *record) bool {
	return strings.Contains(r.Nonce, written.Nonce[:tagSize])
}

func sizeOf(owner string) int {
	text, _ := json.Marshal(owner)
	return claimSize + len(text)
}

// holder describes the holders for people.
func (r *record) holder() string {
	if len(r.Claims) == 0 {
		return ""
	}
	text := storekit.Printable(r.Claims[0].Owner)
	others := -1
	var walk queue.Walk
	for _, c := range r.Claims {
		if walk.Next(c.Mode, c.Limit) == driver.Holding {
			others++
		}
	}
	if others > 0 {
		text += fmt.Sprintf(" and %d more", others)
	}
	return text
}

// after reports whether r is a later state of its name than other.
func (r *record) after(other *record) bool {
	return r.Token > other.Token || r.Token == other.Token && r.Writes > other.Writes
}

// neededUntil is the time after which nothing in the record is needed any more.
func (r *record) neededUntil() int64 {
	until := max(r.Token+retention.Microseconds(), r.Expires)
	for _, c := range r.Claims {
		until = max(until, c.Expires)
	}
	return until
}

func (r *record) removable(now span) bool { return r.version != "" && now.earliest > r.neededUntil() }
