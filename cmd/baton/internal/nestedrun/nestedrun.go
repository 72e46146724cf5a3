// Package nestedrun lets a "baton run" re-enter the hold of one that it runs under.
//
// The outer one listens on a local socket and puts a key to it in its command's
// environment. An inner one stays connected while it uses the hold. So the outer
// knows when the last user has left, the inner learns when the hold ends, and a
// key that has outlived its hold counts for nothing.
//
// The inner runs of one outer run take turns, and a turn lasts until the connection
// closes. An inner run offers the hold again to those inside it, which makes a level.
package nestedrun

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	// variable holds the keys of the enclosing runs, innermost first.
	variable = "BATON_HELD"

	// namedStore begins the key of a run whose store is not the local one.
	namedStore = "store-"

	acceptPause = 10 * time.Millisecond
	drainPause  = 20 * time.Millisecond
	// answerTimeout ends the wait for an outer run that is stopped, or that has
	// no file descriptor to spare.
	answerTimeout = 5 * time.Second
)

// After the key and the Hold, each message is one byte.
const (
	askTurn  = 't' // the only one from the guest
	mustWait = 'w' // yourTurn follows
	yourTurn = 'y'
	holdLost = 'l' // the host closes the connection once its command is dead
)

// A Hold is what an outer run tells an inner one.
type Hold struct {
	Store string // from Fingerprint
	URL   string // of the store; it travels here to stay out of the command's environment
	Name  string
	Mode  string
	Token int64
	Owner string
	Once  bool // the run has --once, and records its success
	Lost  bool

	Turns bool          // the host answers askTurn
	Grace time.Duration // that the run gives its command after a loss

	Weight int // the places of a counted hold; zero stands for one
}

// Fingerprint stands for a store's URL, which may have a password in it.
func Fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:10])
}

// address does not give the key away, since other users can see it.
func address(key string) string {
	name := "baton-" + Fingerprint(key)
	if runtime.GOOS == "linux" {
		return "@" + name // needs no file
	}
	return filepath.Join(os.TempDir(), name)
}

func outerKeys() []string { return strings.Fields(os.Getenv(variable)) }
