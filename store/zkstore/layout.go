package zkstore

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/baton/baton/driver"
)

// A claim is the node ROOT/NAME/baton1-ID-MODE-lock-SEQUENCE, with the owner
// label as its data. Curator and kazoo order nodes by what follows "lock-".
const (
	ownPrefix    = "baton"
	formatPrefix = ownPrefix + "1-"
	seqDigits    = 10

	// markerName is the one lasting node under the root. No name escapes to it.
	markerName = "%baton"
	markerData = "format 1"

	// lastSeq stays clear of 2^31, where ZooKeeper's sequence numbers repeat or
	// turn negative. The digits of a negative one are above it too.
	lastSeq = 2_000_000_000
)

func (s *Store) marker() string { return s.root + "/" + markerName }

func (s *Store) dir(name string) string { return s.root + "/" + escape(name) }

// forbidden reports whether ZooKeeper refuses a character in a node's name.
func forbidden(r rune) bool {
	return r == '/' || unicode.IsControl(r) || r >= 0xd800 && r <= 0xf8ff || r >= 0xfff0
}

// escape changes only what it must, so that other clients find the same path.
func escape(name string) string {
	dots := name == "." || name == ".."
	var b strings.Builder
	for _, r := range name {
		if r != '%' && !dots && !forbidden(r) {
			b.WriteRune(r)
			continue
		}
		for _, c := range []byte(string(r)) {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

// unescape reports false for a node that is no name's.
func unescape(node string) (string, bool) {
	name, err := url.PathUnescape(node)
	return name, err == nil && escape(name) == node
}

func validRoot(root string) bool {
	rest, ok := strings.CutPrefix(root, "/")
	return ok && !slices.ContainsFunc(strings.Split(rest, "/"), func(part string) bool {
		return part == "" || part == "." || part == ".." || strings.ContainsFunc(part, forbidden)
	})
}

// nodePrefix is a claim's node up to the sequence number.
func nodePrefix(c driver.Claim) string {
	mode := "x"
	switch c.Mode {
	case driver.Shared:
		mode = "s"
	case driver.Counted:
		mode = "c" + strconv.Itoa(c.Limit)
	case driver.Exclusive:
	}
	return formatPrefix + c.ID + "-" + mode + "-lock-"
}

// pathSize is what a claim adds to the record that ends its session: its path,
// and the four bytes of its length.
func (s *Store) pathSize(c driver.Claim) int {
	return 4 + len(s.dir(c.Name)) + 1 + len(nodePrefix(c)) + seqDigits
}

// A node is a claim, as far as its name tells.
type node struct {
	name  string
	id    string // the whole name for another client's
	seq   int64
	mode  driver.Mode
	limit int
	alien bool // written by a baton with another format
}

// parseNode takes any sequential node for a claim, and as exclusive unless it is
// baton's.
func parseNode(name string) (n node, ok bool) {
	seq, err := strconv.ParseUint(name[max(0, len(name)-seqDigits):], 10, 63)
	if err != nil || len(name) < seqDigits {
		return n, false
	}
	n = node{name: name, id: name, seq: int64(seq)}
	rest, ours := strings.CutPrefix(name, formatPrefix)
	if !ours {
		n.alien = strings.HasPrefix(name, ownPrefix)
		return n, true
	}
	n.id, rest, _ = strings.Cut(rest, "-")
	switch mode, _, _ := strings.Cut(rest, "-"); {
	case mode == "s":
		n.mode = driver.Shared
	case strings.HasPrefix(mode, "c"):
		n.mode = driver.Counted
		n.limit, err = strconv.Atoi(mode[1:])
		n.alien = err != nil
	default:
		n.alien = mode != "x"
	}
	return n, true
}

func isOwn(node string) bool { return strings.HasPrefix(node, formatPrefix) }

// foreignID is how List names another library's claim. The node's name is not enough:
// a successor can get it too, once the sequence has started again.
func foreignID(node string, czxid int64) string { return node + "/" + strconv.FormatInt(czxid, 10) }

// parseQueue puts a name's children in queue order.
func parseQueue(children []string) []node {
	nodes := make([]node, 0, len(children))
	for _, child := range children {
		if n, ok := parseNode(child); ok {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Compare(a.seq, b.seq) })
	return nodes
}

func errFormat(path string) error {
	return fmt.Errorf("%w: ZooKeeper node %q is not in baton's %s; upgrade baton or use another root", driver.ErrRefused, path, markerData)
}
