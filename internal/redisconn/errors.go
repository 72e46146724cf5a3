package redisconn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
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
	{"NOPERM", ""},
	{"WRONGTYPE", ""},
	{"DENIED", ""},
	{"unknown command", ""},
	// A script's own commands are refused in these words.
	{"ACL failure in script", ""},
	{"The user executing the script can't", ""},
}

// Classify wraps the errors that need a person in [driver.ErrRefused]. Any
// other error leaves the outcome unknown.
func Classify(err error) error {
	if err == nil || errors.Is(err, driver.ErrRefused) || errors.Is(err, driver.ErrInvalid) {
		return err
	}
	if _, bad := errors.AsType[*tls.CertificateVerificationError](err); bad || strings.Contains(err.Error(), "remote error: tls:") {
		return fmt.Errorf("%w: redis: %w", driver.ErrRefused, err)
	}
	if _, fromServer := errors.AsType[redis.Error](err); fromServer {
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
