package etcdstore

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/address"
	"github.com/baton/baton/internal/storekit/clusterurl"
)

func init() { address.Register("etcd", address.Parse, open) }

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	target, err := clusterurl.Parse(u, "2379")
	if err != nil {
		return nil, err
	}
	// The client's own context bounds its login, but then its whole life.
	life, abort := context.WithCancel(context.Background())
	detach := context.AfterFunc(ctx, abort)
	defer detach()
	var opened atomic.Bool
	client, err := connect(clientv3.Config{
		Context: life, Endpoints: target.Servers, Username: target.User, Password: target.Password, TLS: target.TLS,
		Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
		DialOptions: dialOptions(target, &opened),
	})
	if err != nil {
		return nil, classify(err)
	}
	var opts []Option
	if target.Path != "" {
		opts = append(opts, Prefix(target.Path))
	}
	s := New(client, opts...)
	s.ownsClient = true
	_, err = persist(ctx, 10*time.Second, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return client.Get(ctx, s.prefix, clientv3.WithCountOnly())
	})
	if err == nil && !detach() { // ctx ended just now, and took the client with it
		err = classify(ctx.Err())
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	opened.Store(true)
	return s, nil
}

// connect returns a client that repeats its login on a connection of its own.
// On the main one the login would carry the token that it is to replace, and
// etcd 3.4 refuses it for that token, every time.
func connect(config clientv3.Config) (*clientv3.Client, error) {
	client, err := clientv3.New(config)
	if err != nil || config.Username == "" {
		return client, err
	}
	config.Username, config.Password = "", ""
	anonymous, err := clientv3.New(config)
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	client.Auth = anonymous.Auth
	context.AfterFunc(client.Ctx(), func() { _ = anonymous.Close() })
	return client, nil
}

func dialOptions(target clusterurl.Target, opened *atomic.Bool) []grpc.DialOption {
	opts := []grpc.DialOption{
		// By default, the pause between two dials grows far past any lease.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithChainUnaryInterceptor(failFastUntil(opened)),
	}
	if target.TLS != nil && target.TLS.ServerName != "" {
		// gRPC would check each member's own host instead.
		opts = append(opts, grpc.WithAuthority(target.TLS.ServerName))
	}
	return opts
}

// failFastUntil makes the first requests say why no member can be reached. The
// client would wait for a connection instead, and report only a time-out.
func failFastUntil(opened *atomic.Bool) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if opened.Load() {
			return invoke(ctx, method, req, reply, conn, opts...)
		}
		err := invoke(ctx, method, req, reply, conn, append(opts, grpc.WaitForReady(false))...)
		if status.Code(err) != codes.Unavailable || conn.GetState() != connectivity.TransientFailure {
			return err
		}
		// gRPC keeps only the text of a connection's error.
		why := status.Convert(err).Message()
		if strings.Contains(why, "tls: ") {
			return fmt.Errorf("%w: %s", driver.ErrRefused, why)
		}
		return fmt.Errorf("no member answers: %s", why)
	}
}
