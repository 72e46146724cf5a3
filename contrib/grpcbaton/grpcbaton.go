// Package grpcbaton runs a unary gRPC call once for each idempotency-key in its
// metadata, and gives each later copy the first one's response.
//
//	First of its kind           the handler runs, even if the client gives up
//	Same, while the first runs  Aborted; see once.Wait
//	Same, after the first       its response, with the header idempotent-replayed
//	Same, after an error        the handler runs again
//	Same, after an interruption DataLoss; see once.RetryInterrupted
//	First response not kept     AlreadyExists
//	Same key, other request     InvalidArgument
//	Bad key                     InvalidArgument
//	Key without a caller        Unauthenticated
//	Store unavailable           Unavailable, and the handler does not run
package grpcbaton

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/baton/baton/internal/holds"
	"github.com/baton/baton/once"
)

const (
	keyHeader = "idempotency-key"
	maxKey    = 255
)

var (
	errNotKept     = status.Error(codes.AlreadyExists, "this call was already processed, but its response was not kept")
	errInterrupted = status.Error(codes.DataLoss, "a copy of this call was interrupted, and may have been processed; find out whether it was before you send a new one")
)

// A failure is a handler's error, which the calls that have waited for it get too.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// answer gives a code to an error that has none and says "I do not know".
func (f failure) answer() error {
	if _, coded := status.FromError(f.error); !coded && errors.Is(f.error, once.ErrInterrupted) {
		return errInterrupted
	}
	return f.error
}

// UnaryServerInterceptor guards the calls that have a key, and lets others pass.
// Two calls are the same if they have the same caller, method and key. caller says
// who made a call, so that nobody gets another's response; put the interceptor
// after authentication.
//
// The context of a guarded call keeps its values, and does not end at its deadline,
// though a wait for a lock does. It ends if the call's lock is lost. Headers and
// trailers are not replayed. Failures of the store are logged to [slog.Default].
func UnaryServerInterceptor(guard *once.Guard, caller func(context.Context) string) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
		keys := metadata.ValueFromIncomingContext(ctx, keyHeader)
		if len(keys) == 0 {
			return handler(ctx, request)
		}
		key, err := identify(caller(ctx), info.FullMethod, keys)
		if err != nil {
			return nil, err
		}
		payload, err := marshal(request)
		if err != nil {
			return nil, status.Errorf(codes.Internal, "the request cannot be compared with others: %v", err)
		}

		detached, lift := holds.Detach(ctx)
		defer lift()
		ran := false
		stored, _, err := guard.Do(detached, key, payload, func(ctx context.Context) ([]byte, error) {
			ran = true
			var failed error
			if response, failed = handler(ctx, request); failed != nil {
				return nil, failure{failed}
			}
			// The work is done, so a response that cannot be stored leaves an
			// empty result and not an error.
			value, _ := marshal(response)
			return value, nil
		})
		switch f, failed := errors.AsType[failure](err); {
		case failed:
			return response, f.answer()
		case ran:
			if err != nil {
				warn(ctx, info, err)
			}
			return response, nil
		case err != nil:
			return nil, refusal(ctx, info, err)
		}
		_ = grpc.SetHeader(ctx, metadata.Pairs("idempotent-replayed", "true"))
		return unmarshal(stored)
	}
}

// identify is part of the stored format.
func identify(caller, method string, keys []string) (string, error) {
	switch {
	case len(keys) > 1 || keys[0] == "" || len(keys[0]) > maxKey:
		return "", status.Errorf(codes.InvalidArgument, "%s must be sent once, and have 1 to %d bytes", keyHeader, maxKey)
	case caller == "":
		return "", status.Errorf(codes.Unauthenticated, "a call with an %s must say who its caller is", keyHeader)
	}
	return fmt.Sprintf("grpc/%x", sha256.Sum256(fmt.Appendf(nil, "%x %x %x", caller, method, keys[0]))), nil
}

// marshal keeps the message's type with it, and its maps in a fixed order.
func marshal(value any) ([]byte, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", value)
	}
	var typed anypb.Any
	fixed := proto.MarshalOptions{Deterministic: true}
	if err := anypb.MarshalFrom(&typed, message, fixed); err != nil {
		return nil, err
	}
	return fixed.Marshal(&typed)
}

func unmarshal(stored []byte) (proto.Message, error) {
	var typed anypb.Any
	if proto.Unmarshal(stored, &typed) == nil {
		if message, err := typed.UnmarshalNew(); err == nil {
			return message, nil
		}
	}
	return nil, errNotKept
}

func refusal(ctx context.Context, info *grpc.UnaryServerInfo, err error) error {
	switch {
	case errors.Is(err, once.ErrInFlight):
		return status.Error(codes.Aborted, "the same call is still being processed; send it again shortly to get its response")
	case errors.Is(err, once.ErrMismatch):
		return status.Errorf(codes.InvalidArgument, "this %s was used for another request", keyHeader)
	case errors.Is(err, once.ErrInterrupted):
		return errInterrupted
	case errors.Is(err, once.ErrNotKept):
		return errNotKept
	}
	warn(ctx, info, err)
	return status.Error(codes.Unavailable, "the check for duplicates is unavailable, so this copy of the call was not processed")
}

func warn(ctx context.Context, info *grpc.UnaryServerInfo, err error) {
	slog.WarnContext(ctx, "grpcbaton: the check for duplicates failed", "method", info.FullMethod, "error", err)
}
