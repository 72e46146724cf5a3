package redisconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
)

// ErrCrossSlot is the refusal of a script whose keys lie in several slots. It shows
// a Cluster behind one address, as some providers run it.
var ErrCrossSlot = fmt.Errorf("%w: redis: the server is a Cluster, and the keys of one call are not in the same slot", driver.ErrRefused)

// ErrReplica is for a server that was taken for a primary.
var ErrReplica = errors.New("the server is a read-only replica, not a primary")

const (
	noScripts = "the server does not run Lua scripts (EVAL and EVALSHA), which baton needs"
	noCommand = "the server does not let scripts use TIME, or another command that baton needs"
	noKey     = "this user may not use a key that baton needs; set prefix= to how the user's keys begin, or give it the rights in docs/redis.md"
)

// refusals are the parts of Redis's errors that no retry can cure, each with
// what to say instead of the server's text, if that would mislead or could
// quote a password. A script refuses with an error that begins with REFUSED.
var refusals = []struct{ part, say string }{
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

const noRoom = "max number of clients"

// errNoRoom is no redis.Error, and wraps nothing, since go-redis unwraps what a new connection fails with.
var errNoRoom = errors.New("redis: " + noRoom + " reached")

// notNow are the beginnings of the errors of a server that is up, but serves nobody for the moment.
var notNow = []string{"LOADING ", "BUSY ", noRoom}

// ReportNoRoom makes a client fail with the answer of a server that has reached its
// maxclients. go-redis takes that for a server without HELLO, and reports only the
// closed connection.
func ReportNoRoom(client *redis.Client) { client.AddHook(noRoomHook{}) }

type noRoomHook struct{}

func (noRoomHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noRoomHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noRoomHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err != nil && redis.HasErrorPrefix(err, noRoom) {
			return errNoRoom
		}
		return err
	}
}

// Classify wraps the errors that need a person in [driver.ErrRefused], and those that
// pass in [driver.NotNow]. Any other error leaves the outcome unknown.
func Classify(err error) error {
	if err == nil || storekit.IsFinal(err) || storekit.IsNotNow(err) {
		return err
	}
	if errors.Is(err, errNoRoom) {
		return &driver.NotNow{Err: err}
	}
	if _, bad := errors.AsType[*tls.CertificateVerificationError](err); bad || strings.Contains(err.Error(), "remote error: tls:") {
		return fmt.Errorf("%w: redis: %w", driver.ErrRefused, err)
	}
	if _, fromServer := errors.AsType[redis.Error](err); fromServer {
		if redis.HasErrorPrefix(err, "CROSSSLOT") || strings.Contains(err.Error(), "in same slot") { // Alibaba's words
			return ErrCrossSlot
		}
		if strings.Contains(err.Error(), "WRONGPASS") {
			return ErrLogin
		}
		if slices.ContainsFunc(notNow, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) }) {
			return &driver.NotNow{Err: fmt.Errorf("redis: %w", err)}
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
