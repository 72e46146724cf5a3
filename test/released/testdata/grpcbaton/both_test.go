package grpcbaton_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/baton/baton"
	released "github.com/baton/baton/contrib/grpcbaton"
	today "github.com/baton/baton/contrib/grpcbaton/today"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/memstore"
)

func TestBothVersionsReplayEachOthersResponses(t *testing.T) {
	locker, err := baton.New(memstore.New())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = locker.Close() }()
	guard, err := once.New(locker)
	if err != nil {
		t.Fatal(err)
	}
	buyer := func(context.Context) string { return "buyer" }
	a, b := released.UnaryServerInterceptor(guard, buyer), today.UnaryServerInterceptor(guard, buyer)
	for key, versions := range map[string][]grpc.UnaryServerInterceptor{"released first": {a, b}, "today first": {b, a}} {
		ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("idempotency-key", key))
		var runs int32
		for _, intercept := range versions {
			response, err := intercept(ctx, wrapperspb.String("phone"), &grpc.UnaryServerInfo{FullMethod: "/Shop/Order"},
				func(context.Context, any) (any, error) { runs++; return wrapperspb.Int32(runs), nil })
			if order, _ := response.(*wrapperspb.Int32Value); err != nil || order.GetValue() != 1 {
				t.Errorf("%s: got %v and error %v, want order 1", key, response, err)
			}
		}
	}
}
