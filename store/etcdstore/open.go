package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/clusterurl"
)

func init() { clusterurl.Register("etcd", "2379", open) }

func open(ctx context.Context, target clusterurl.Target) (driver.Driver, error) {
	// The client's own context bounds its login, but then its whole life.
	life, abort := context.WithCancel(context.Background())
	detach := context.AfterFunc(ctx, abort)
	defer detach()
	var opened atomic.Bool
	config := clientv3.Config{
		Context: life, Endpoints: target.Servers, Username: target.User, Password: target.Password, TLS: target.TLS,
		Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
		DialOptions: dialOptions(target, &opened),
	}
	client, err := connect(config)
	if err != nil {
		return nil, classify(err)
	}
	opts := []Option{FailoverGrace(target.Grace)}
	if target.Path != "" {
		opts = append(opts, Prefix(target.Path))
	}
	s := New(client, opts...)
	s.ownsClient = true
	_, err = persist(ctx, s, 10*time.Second, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return client.Get(ctx, s.prefix, clientv3.WithCountOnly())
	})
	if err == nil {
		err = s.refuseSeveralClusters(ctx, config)
	}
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

// memberPatience is how long Open waits for a member that hangs.
const memberPatience = 2 * time.Second

// refuseSeveralClusters compares the members that answer. One of another cluster
// that comes up later does not know this client's leases, which counts as a loss of data.
func (s *Store) refuseSeveralClusters(ctx context.Context, config clientv3.Config) error {
	if len(config.Endpoints) == 1 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, memberPatience)
	defer cancel()
	clusters := make([]uint64, len(config.Endpoints))
	var all sync.WaitGroup
	for i, endpoint := range config.Endpoints {
		one := config
		one.Context, one.Endpoints = ctx, []string{endpoint}
		all.Go(func() {
			member, err := clientv3.New(one)
			if err != nil {
				return
			}
			defer func() { _ = member.Close() }()
			// Unlike a request for the status, it needs no further right.
			if resp, err := member.Get(ctx, s.prefix, clientv3.WithSerializable(), clientv3.WithCountOnly()); err == nil {
				clusters[i] = resp.Header.ClusterId
			}
		})
	}
	all.Wait()
	first := slices.IndexFunc(clusters, func(id uint64) bool { return id != 0 })
	for i, id := range clusters {
		if id != 0 && id != clusters[first] {
			return fmt.Errorf("%w: %s and %s belong to different etcd clusters, and each would grant the same lock; name the members of one cluster only",
				driver.ErrRefused, config.Endpoints[first], config.Endpoints[i])
		}
	}
	return nil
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
		grpc.WithChainUnaryInterceptor(failFastUntil(opened), awaitLoginOnce(opened)),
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

// awaitLoginOnce waits out a password that is rejected after it has worked, as while it is being changed.
func awaitLoginOnce(opened *atomic.Bool) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		err := invoke(ctx, method, req, reply, conn, opts...)
		if err != nil && opened.Load() && errors.Is(rpctypes.Error(err), rpctypes.ErrAuthFailed) {
			return &driver.NotNow{After: time.Second, Err: errors.New("the server rejects the password that it took before")}
		}
		return err
	}
}
