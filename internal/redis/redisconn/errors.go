package redisconn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// ErrCrossSlot is the refusal of a script whose keys lie in several slots. It shows
// a Cluster behind one address, as some providers run it.
var ErrCrossSlot = fmt.Errorf("%w: redis: the server is a Cluster, and the keys of one call are not in the same slot", driver.ErrRefused)

const (
	noScripts = "the server does not run Lua scripts (EVAL and EVALSHA), which baton needs"
	noCommand = "the server does not let scripts use TIME, or another command that baton needs"
	noKey     = "this user may not use a key that baton needs; set prefix= to how the user's keys begin, or give it the rights in docs/redis.md"
)

// refusals are the parts of Redis's errors that no retry can cure, each with
// what to say instead of the server's text, if that would mislead or could
// quote a password. A script refuses with an error that begins with REFUSED.
var refusals = []struct{ part, say string }{
	{"WRONGPASS", "wrong user name or password"},
	{"NOAUTH", "the server wants a password"},
	{"without any password configured", "the server has no password, but the URL has one"},
	{"unknown command 'auth'", "the server does not take passwords"},
	{"cluster support disabled", "this server is not a Cluster; use redis://"},
	{"SELECT is not allowed in cluster mode", "a Cluster has database 0 only"},
	{"DB index is out of range", "the server has no database of that number"},
	{"REFUSED ", ""},
	{"unknown command 'eval", noScripts},
	{"unknown command `eval", noScripts},
	{"command called from", noCommand},
	{"command is not allowed from script", noCommand},
	{"after non deterministic commands", "Redis before version 5 cannot run baton's scripts; use 6.2 or later"},
	{"nonexistent global variable 'struct'", "the server's Lua has no struct library, which baton needs; in place of miniredis, use package memstore"},
	{"bad lua script for redis cluster", "the Cluster's proxy rejects baton's scripts; set its script_check_enable to 0"},
	{"access one of the keys", noKey},
	{"permissions to access a key", noKey},
	{"NOPERM", ""},
	{"WRONGTYPE", ""},
	{"DENIED", ""},
	{"unknown command", ""},
	{"not support", ""},
	// A script's own commands are refused in these words.
	{"ACL failure in script", ""},
	{"The user executing the script can't", ""},
}

// Classify wraps the errors that need a person in [driver.ErrRefused]. Any
// other error leaves the outcome unknown.
func Classify(err error) error {
	if err == nil || storekit.IsFinal(err) {
		return err
	}
	if _, bad := errors.AsType[*tls.CertificateVerificationError](err); bad || strings.Contains(err.Error(), "remote error: tls:") {
		return fmt.Errorf("%w: redis: %w", driver.ErrRefused, err)
	}
	if _, fromServer := errors.AsType[redis.Error](err); fromServer {
		if redis.HasErrorPrefix(err, "CROSSSLOT") || strings.Contains(err.Error(), "in same slot") { // Alibaba's words
			return ErrCrossSlot
		}
		for _, r := range refusals {
			switch {
			case !strings.Contains(err.Error(), r.part):
			case r.say != "":
				return fmt.Errorf("%w: redis: %s", driver.ErrRefused, r.say)
			default:
				text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
				return fmt.Errorf("%w: redis: %s", driver.ErrRefused, strings.TrimPrefix(text, "REFUSED "))
			}
		}
	}
	if strings.HasPrefix(err.Error(), "redis: ") {
		return err
	}
	return fmt.Errorf("redis: %w", err)
}
