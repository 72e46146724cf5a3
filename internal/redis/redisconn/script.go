package redisconn

import (
	"sync"

	"github.com/redis/go-redis/v9"
)

// A Script is Lua that is sent by its hash, and in full when a server lacks it. It has
// until its context's deadline, so the client's time-outs neither cut it off nor resend it.
type Script struct {
	source string
	hash   func() string
	writes bool
	bulky  bool
	yields bool // it and its like take at most half of a pool, which leaves connections to the renewals
}

// NewScript does no work yet, so it suits a package's variables.
func NewScript(source string) *Script {
	return &Script{source: source, yields: true, hash: sync.OnceValue(func() string { return redis.NewScript(source).Hash() })}
}

// NewClaimScript is NewScript for Lua that changes claims. No client resends it.
func NewClaimScript(source string) *Script {
	s := NewScript(source)
	s.writes, s.yields = true, false
	return s
}

// Yielding returns the same script for calls that renew no hold, and whose number nothing else limits.
func (s Script) Yielding() *Script {
	s.yields = true
	return &s
}

// NewBulkScript is NewScript for Lua that can take or return megabytes.
func NewBulkScript(source string) *Script {
	s := NewScript(source)
	s.bulky = true
	return s
}

func (s *Script) command(keys []string, args []any) []any {
	command := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.hash(), len(keys))
	if s.bulky { // a server that lacks the script would have the megabytes sent twice
		command[0], command[1] = "eval", s.source
	}
	for i := range keys {
		command = append(command, &keys[i]) // a pointer needs no allocation
	}
	return append(command, args...)
}
