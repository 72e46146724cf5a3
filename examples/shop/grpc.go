package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

// serveGRPC serves shop.proto until stop is called. Its messages are a well-known
// type, so the shop needs no generated code.
func (s *shop) serveGRPC(addr string) (stop func(), err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "shop.Shop", Methods: []grpc.MethodDesc{{
		MethodName: "CreateOrder",
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var request structpb.Struct
			if err := decode(&request); err != nil {
				return nil, err
			}
			return s.createOrderCall(ctx, &request)
		},
	}}}, nil)
	go func() {
		if err := server.Serve(listener); err != nil {
			slog.Error("gRPC has stopped", "err", err)
		}
	}()
	return server.GracefulStop, nil
}

var problemCodes = map[int]codes.Code{
	http.StatusBadRequest: codes.InvalidArgument, http.StatusUnprocessableEntity: codes.InvalidArgument,
	http.StatusNotFound: codes.NotFound, http.StatusGone: codes.FailedPrecondition,
}

func (s *shop) createOrderCall(ctx context.Context, request *structpb.Struct) (*structpb.Struct, error) {
	header := func(name string) string {
		if values := metadata.ValueFromIncomingContext(ctx, name); len(values) == 1 {
			return values[0]
		}
		return ""
	}
	body, err := request.MarshalJSON()
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	answer, err := s.place(ctx, header("x-user"), header("idempotency-key"), body)
	if p, ok := errors.AsType[problem](err); ok {
		return nil, status.Error(problemCodes[p.Status], p.Error())
	}
	if err != nil {
		slog.Warn("call failed", "err", err)
		return nil, status.Error(codes.Unavailable, "try again, with the same idempotency-key")
	}
	var response structpb.Struct
	return &response, response.UnmarshalJSON(answer)
}
