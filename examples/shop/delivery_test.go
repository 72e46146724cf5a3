//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/baton/baton/examples/internal/shopper"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// A teller is an instance that also serves gRPC, and a client of that.
type teller struct {
	instance
	conn *grpc.ClientConn
}

func (s site) teller(t *testing.T, flags ...string) teller {
	addr := testserver.Addr(t)
	instances, _ := s.start(t, 1, append([]string{"--grpc", addr}, flags...)...)
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	instances[0].Ready = func() error { // for a restart, when the log has its line already
		probe, err := net.Dial("tcp", instances[0].Addr)
		if err != nil {
			return err
		}
		return probe.Close()
	}
	return teller{instances[0], conn}
}

func (in teller) call(ctx context.Context, p shopper.Purchase) (orderID string, err error) {
	request, err := structpb.NewStruct(map[string]any{"item": p.Item, "quantity": p.Quantity})
	if err != nil {
		return "", err
	}
	var response structpb.Struct
	ctx = metadata.AppendToOutgoingContext(ctx, "x-user", p.User, "idempotency-key", p.Key)
	err = in.conn.Invoke(ctx, "/shop.Shop/CreateOrder", request, &response)
	return response.Fields["id"].GetStringValue(), err
}

func publish(t *testing.T, client *redis.Client, purchases ...shopper.Purchase) {
	pipe := client.Pipeline()
	for _, p := range purchases {
		body := fmt.Sprintf(`{"item":%q,"quantity":%d}`, p.Item, p.Quantity)
		pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: stream, Values: []string{"user", p.User, "key", p.Key, "order", body}})
	}
	_, err := pipe.Exec(t.Context())
	must(t, err)
}

func awaitEmptyQueue(t *testing.T, client *redis.Client) {
	t.Helper()
	for ctx := bounded(t); ; time.Sleep(50 * time.Millisecond) {
		groups, err := client.XInfoGroups(ctx, stream).Result()
		if must(t, err); groups[0].Lag == 0 && groups[0].Pending == 0 {
			return
		}
	}
}

func TestRedeliveredOrders(t *testing.T) {
	const orders, stock = 1000, 10000
	server := pgserver.Start(t)
	t.Run("MakeOneRowEachThroughOnce", func(t *testing.T) {
		t.Parallel()
		books, told := deliverThrice(t, testserver.Database(t, server), orders, stock)
		if len(books.Orders) != orders || books.Units != stock-orders {
			t.Errorf("there are %d orders and %d units, want %d and %d", len(books.Orders), books.Units, orders, stock-orders)
		}
		for _, o := range books.Orders {
			if told[o.User] != o.ID {
				t.Fatalf("%s was told of order %q, and the books have %s", o.User, told[o.User], o.ID)
			}
		}
	})
	t.Run("MakeTooManyWithoutIt", func(t *testing.T) {
		t.Parallel()
		// More than three each, since unacknowledged ones are sold again.
		if books, _ := deliverThrice(t, testserver.Database(t, server), orders, stock, "--dedupe=false"); len(books.Orders) <= 3*orders {
			t.Errorf("%d orders made only %d rows", orders, len(books.Orders))
		}
	})
}

// deliverThrice sends each order twice through the queue and once over gRPC, while
// instances are killed. It returns the books, and each buyer's answer over gRPC.
func deliverThrice(t *testing.T, db *testserver.Store, orders, stock int, flags ...string) (shopper.Books, map[string]string) {
	s, ctx, random := site{db, redisserver.Start(t)}, bounded(t), rand.New(rand.NewPCG(1, 2))
	client := redisserver.Client(t, s.store.Nodes[0])
	flags = append(flags, "--strategy=pessimistic", fmt.Sprint("--stock=phone=", stock), "--redeliver-after=2s")
	purchases := make([]shopper.Purchase, orders)
	for i := range purchases {
		purchases[i] = shopper.Purchase{User: fmt.Sprint("buyer-", i), Key: "k", Item: "phone", Quantity: 1}
	}

	// The first instance may not acknowledge, so it is sure to die after an effect
	// and before its acknowledgement.
	must(t, client.Do(ctx, "ACL", "SETUSER", "mute", "on", ">secret", "~*", "+@all", "-xack").Err())
	publish(t, client, purchases[:3]...)
	mute := s.teller(t, append(flags, "--queue=redis://mute:secret@"+s.store.Addrs[0])...)
	testserver.Eventually(t, "an order is sold and not acknowledged", func() bool { return strings.Contains(mute.log(), "acknowledge: NOPERM") })
	mute.Kill()

	var tellers [3]teller
	for i := range tellers {
		tellers[i] = s.teller(t, append(flags, "--queue=redis://"+s.store.Addrs[0])...)
	}
	ids := make([]string, orders)
	const rounds = 10
	for round := range rounds {
		from, to := round*orders/rounds, (round+1)*orders/rounds
		publish(t, client, purchases[from:to]...)
		publish(t, client, purchases[max(from, 3):to]...)
		answered := make(chan struct{}, to-from)
		var callers errgroup.Group
		for i := from; i < to; i++ {
			callers.Go(func() (err error) {
				defer func() { answered <- struct{}{} }()
				for next := i; ; next++ {
					if ids[i], err = tellers[next%len(tellers)].call(ctx, purchases[i]); status.Code(err) != codes.Unavailable {
						return err
					}
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
		for range 1 + random.IntN((to-from)/2) {
			<-answered
		}
		victim := tellers[random.IntN(len(tellers))]
		victim.Restart(t)
		victim.conn.ResetConnectBackoff()
		must(t, callers.Wait())
	}
	awaitEmptyQueue(t, client)

	told := map[string]string{}
	for i, p := range purchases {
		told[p.User] = ids[i]
	}
	last := s.teller(t, flags...)
	books, err := shopper.ReadBooks(ctx, last.url, "phone")
	must(t, err)
	t.Logf("%d orders made %d rows, and left %d of %d units", orders, len(books.Orders), books.Units, stock)
	return books, told
}

func TestAllThreeWaysInShareOneStock(t *testing.T) {
	t.Parallel()
	for _, strategy := range protecting {
		s := redisSite(t)
		client := redisserver.Client(t, s.store.Nodes[0])
		in := s.teller(t, "--strategy", strategy, "--stock=phone=6", "--work=20ms", "--queue=redis://"+s.store.Addrs[0])
		first := shopper.Purchase{User: "ann", Key: "k", Item: "phone", Quantity: 1}
		for _, c := range []struct {
			shopper.Purchase
			want codes.Code
		}{
			{first, codes.OK},
			{shopper.Purchase{User: "ann", Key: "k", Item: "phone", Quantity: 2}, codes.InvalidArgument},
			{shopper.Purchase{User: "ann", Item: "phone", Quantity: 1}, codes.InvalidArgument},
			{shopper.Purchase{Key: "k", Item: "phone", Quantity: 1}, codes.InvalidArgument},
			{shopper.Purchase{User: "bob", Key: "k", Item: "tablet", Quantity: 1}, codes.NotFound},
			{shopper.Purchase{User: "bob", Key: "k", Item: "phone", Quantity: 7}, codes.FailedPrecondition},
		} {
			if _, err := in.call(t.Context(), c.Purchase); status.Code(err) != c.want {
				t.Errorf("%+v got %v, want %v", c.Purchase, err, c.want)
			}
			publish(t, client, c.Purchase)
		}
		awaitEmptyQueue(t, client)
		wantBooks(t, in.url, 1, 5)

		answers := send(t, []string{in.url}, shopper.Buyers(5, "phone", 1))
		for i := range 5 {
			first.Key = fmt.Sprint(i)
			publish(t, client, first)
			first.Key += " again"
			if _, err := in.call(t.Context(), first); err != nil && status.Code(err) != codes.FailedPrecondition {
				t.Error(err)
			}
		}
		answers()
		awaitEmptyQueue(t, client)
		wantBooks(t, in.url, 6, 0)
	}
}
