package redlock

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/storekit/address"
)

func init() { address.Register("redlock", address.Parse, open) }

func open(ctx context.Context, u *url.URL) (_ driver.Driver, err error) {
	var clients []*redis.Client
	var opts []Option
	defer func() {
		if err != nil {
			_ = closeAll(clients)
		}
	}()
	for host := range strings.SplitSeq(u.Host, ",") {
		var options *redis.Options
		if options, opts, err = parse(*u, host); err != nil {
			return nil, err
		}
		clients = append(clients, redis.NewClient(options))
	}
	s, err := New(clients, opts...)
	if err != nil {
		return nil, err
	}
	s.owned = clients
	if err := s.greet(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// parse reads the URL for one of its hosts.
func parse(u url.URL, host string) (*redis.Options, []Option, error) {
	u.Scheme, u.Host = "redis", host
	target, err := redisconn.ParseURL(&u, "layout", "prefix")
	if err != nil {
		return nil, nil, err
	}
	opts := []Option{RestartGrace(target.RestartGrace), FailoverGrace(target.FailoverGrace), Prefix(target.Params["prefix"])}
	for name, value := range target.Params {
		problem := ""
		switch {
		case name == "replicas":
			problem = "Redlock takes no replicas parameter: its servers are independent"
		case name == "layout" && !strings.EqualFold(value, "plain"):
			problem = fmt.Sprintf("layout=%q: Redlock has layout=plain, or else its own", value)
		case name == "layout":
			opts = append(opts, PlainLayout())
		}
		if problem != "" {
			return nil, nil, fmt.Errorf("%w store URL: %s", driver.ErrInvalid, problem)
		}
	}
	return target.Options.Simple(), opts, nil
}
