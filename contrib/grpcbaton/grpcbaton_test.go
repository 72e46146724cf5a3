package grpcbaton_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/baton/baton"
	"github.com/baton/baton/contrib/grpcbaton"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/memstore"
)

// A service answers with the number of its run. A request can ask for an error,
// or for a response of some size.
type service struct {
	testpb.UnimplementedTestServiceServer
	store  *memstore.Store
	client testpb.TestServiceClient
	runs   atomic.Int32
	during func(context.Context)
}

func (s *service) UnaryCall(ctx context.Context, r *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	run := s.runs.Add(1)
	if s.during != nil {
		s.during(ctx)
	}
	if code := codes.Code(r.GetResponseStatus().GetCode()); code != codes.OK {
		return nil, status.Error(code, "as asked")
	}
	return &testpb.SimpleResponse{ServerId: fmt.Sprint("run ", run), Payload: &testpb.Payload{Body: make([]byte, r.ResponseSize)}}, nil
}

func (s *service) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	s.runs.Add(1)
	return &testpb.Empty{}, nil
}

func userID(ctx context.Context) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, "x-user"), ",")
}

func start(t *testing.T, during func(context.Context)) *service {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	s := &service{store: memstore.New(), during: during}
	locker, err := baton.New(s.store)
	must(err)
	t.Cleanup(func() { _ = locker.Close() })
	guard, err := once.New(locker)
	must(err)

	server := grpc.NewServer(grpc.ChainUnaryInterceptor(grpcbaton.UnaryServerInterceptor(guard, userID)))
	testpb.RegisterTestServiceServer(server, s)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	t.Cleanup(func() { _ = conn.Close() })
	s.client = testpb.NewTestServiceClient(conn)
	return s
}

func from(ctx context.Context, user string, keys ...string) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.MD{"x-user": {user}, "idempotency-key": keys})
}

func (s *service) call(ctx context.Context, r *testpb.SimpleRequest) string {
	var header metadata.MD
	response, err := s.client.UnaryCall(ctx, r, grpc.Header(&header), grpc.MaxCallRecvMsgSize(16<<20))
	if err != nil {
		return status.Code(err).String()
	}
	return response.ServerId + strings.Repeat(", replayed", len(header["idempotent-replayed"]))
}

func TestWhichCallsRun(t *testing.T) {
	s, ctx := start(t, nil), t.Context()
	plain, other := &testpb.SimpleRequest{}, &testpb.SimpleRequest{ResponseSize: 1}
	failing := &testpb.SimpleRequest{ResponseStatus: &testpb.EchoStatus{Code: int32(codes.NotFound)}}
	huge := &testpb.SimpleRequest{ResponseSize: 7 << 20}
	for i, step := range []struct {
		ctx     context.Context
		request *testpb.SimpleRequest
		want    string
	}{
		{from(ctx, "ann", "a"), plain, "run 1"},
		{from(ctx, "ann", "a"), plain, "run 1, replayed"},
		{from(ctx, "ann", "a"), other, "InvalidArgument"},
		{from(ctx, "bob", "a"), plain, "run 2"},
		{from(ctx, "ann"), plain, "run 3"},
		{from(ctx, "ann"), plain, "run 4"},
		{from(ctx, "ann", "b"), failing, "NotFound"},
		{from(ctx, "ann", "b"), plain, "run 6"},
		{from(ctx, "ann", "c"), huge, "run 7"},
		{from(ctx, "ann", "c"), huge, "AlreadyExists"},
		{from(ctx, "", "a"), plain, "Unauthenticated"},
		{from(ctx, "ann", ""), plain, "InvalidArgument"},
		{from(ctx, "ann", "a", "b"), plain, "InvalidArgument"},
		{from(ctx, "ann", strings.Repeat("k", 256)), plain, "InvalidArgument"},
	} {
		if got := s.call(step.ctx, step.request); got != step.want {
			t.Errorf("call %d: got %s, want %s", i, got, step.want)
		}
	}
	for range 2 { // another method with a used key, and an empty response
		if _, err := s.client.EmptyCall(from(ctx, "ann", "a"), &testpb.Empty{}); err != nil {
			t.Error(err)
		}
	}
	s.store.SetOutage(true)
	if got := s.call(from(ctx, "ann", "d"), plain); got != "Unavailable" || s.runs.Load() != 8 {
		t.Errorf("in an outage: got %s after %d runs, want 8", got, s.runs.Load())
	}
}

func TestHandlerOutlivesItsClient(t *testing.T) {
	impatient, giveUp := context.WithCancel(t.Context())
	resume := make(chan struct{})
	s := start(t, func(ctx context.Context) {
		giveUp()
		if <-resume; ctx.Err() != nil || userID(ctx) != "ann" {
			t.Errorf("the context has error %v and user %q", ctx.Err(), userID(ctx))
		}
	})
	retry := func() string { return s.call(from(t.Context(), "ann", "k"), &testpb.SimpleRequest{}) }
	if first, second := s.call(from(impatient, "ann", "k"), &testpb.SimpleRequest{}), retry(); first != "Canceled" || second != "Aborted" {
		t.Errorf("got %s and %s", first, second)
	}
	close(resume)
	got := retry()
	for got == "Aborted" {
		got = retry()
	}
	if got != "run 1, replayed" {
		t.Errorf("got %s", got)
	}
}

// intercepted returns a function that calls a guarded handler with one key, and no network.
func intercepted(t *testing.T, handle func(context.Context, *baton.Locker) error, opts ...once.Option) func(context.Context) codes.Code {
	locker, err := baton.New(memstore.New())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	guard, err := once.New(locker, opts...)
	if err != nil {
		t.Fatal(err)
	}
	intercept := grpcbaton.UnaryServerInterceptor(guard, userID)
	return func(ctx context.Context) codes.Code {
		ctx = metadata.NewIncomingContext(ctx, metadata.Pairs("x-user", "ann", "idempotency-key", "k"))
		_, err := intercept(ctx, &testpb.Empty{}, &grpc.UnaryServerInfo{}, func(ctx context.Context, _ any) (any, error) {
			return &testpb.Empty{}, handle(ctx, locker)
		})
		return status.Code(err)
	}
}

func TestInterruptedCallGetsDataLoss(t *testing.T) {
	for want, opt := range map[codes.Code]once.Option{codes.DataLoss: nil, codes.OK: once.RetryInterrupted()} {
		runs := 0
		call := intercepted(t, func(ctx context.Context, _ *baton.Locker) error {
			if runs++; once.Interrupted(ctx) {
				return nil
			}
			return fmt.Errorf("the bank did not answer: %w", once.ErrInterrupted)
		}, opt)
		if first, retry := call(t.Context()), call(t.Context()); first != codes.DataLoss || retry != want || (runs == 1) != (opt == nil) {
			t.Errorf("got %v and then %v in %d runs, want %v", first, retry, runs, want)
		}
	}
}

func TestCallsThatShareAWaitGetTheHandlersOwnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call := intercepted(t, func(context.Context, *baton.Locker) error {
			time.Sleep(time.Second)
			return status.Error(codes.NotFound, "no such item")
		}, once.Wait(time.Minute))
		answers := make(chan codes.Code, 4)
		for range cap(answers) {
			go func() { answers <- call(t.Context()) }()
			synctest.Wait()
		}
		for range cap(answers) {
			if got := <-answers; got != codes.NotFound {
				t.Errorf("got %v", got)
			}
		}
	})
}

func TestWaitForALockEndsAtTheCallsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		call := intercepted(t, func(ctx context.Context, locker *baton.Locker) error {
			return locker.Do(ctx, "stock", func(ctx context.Context) error {
				_, err := locker.Lock(baton.Disown(ctx), "stock", baton.Wait(time.Hour))
				if !errors.Is(err, baton.ErrBusy) || time.Since(began) != time.Second {
					t.Errorf("got %v after %v", err, time.Since(began))
				}
				time.Sleep(time.Minute)
				return ctx.Err()
			})
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if got := call(ctx); got != codes.OK {
			t.Errorf("the work that had begun ended with %v", got)
		}
	})
}
