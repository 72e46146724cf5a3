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
		if options, opts, err = parse(ctx, *u, host); err != nil {
			return nil, err
		}
		client := redis.NewClient(options)
		redisconn.ReportNoRoom(client)
		clients = append(clients, client)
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
func parse(ctx context.Context, u url.URL, host string) (*redis.Options, []Option, error) {
	u.Scheme, u.Host = "redis", host
	target, err := redisconn.ParseURL(&u, "layout", "prefix")
	if err != nil {
		return nil, nil, err
	}
	opts := []Option{FailoverGrace(target.FailoverGrace), Prefix(target.Prefix)}
	if target.HasRestartGrace {
		opts = append(opts, RestartGrace(target.RestartGrace))
	}
	switch layout, given := target.Params["layout"]; {
	case target.Params.Has("replicas"):
		return nil, nil, fmt.Errorf("%w store URL: Redlock takes no replicas parameter: its servers are independent", driver.ErrInvalid)
	case strings.EqualFold(layout, "plain"):
		opts = append(opts, PlainLayout())
	case given:
		return nil, nil, fmt.Errorf("%w store URL: layout=%q: Redlock has layout=plain, or else its own", driver.ErrInvalid, layout)
	}
	target.AskForPasswords(ctx)
	return target.Options.Simple(), opts, nil
}
