package pool_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/pool"
)

type queueless struct{ driver.Driver }

func (queueless) Features() driver.Features { return driver.Features{} }

func TestBadInputIsRefusedBeforeAnyRequest(t *testing.T) {
	inWorld(t, func(w *world) {
		ctx, l := w.Context(), w.client().Locker
		plain, err := baton.New(queueless{l.Driver()})
		locktest.Must(w, err)
		defer func() { _ = plain.Close() }()
		work := func(context.Context) error { return errors.New("it ran") }
		named := func(ctx context.Context, _ string) error { return work(ctx) }
		two, long := numbered(2), strings.Repeat("x", 512)
		for i, c := range []struct {
			got, want error
			says      string
		}{
			{pool.Any(ctx, l, nil, named), baton.ErrInvalid, "no names"},
			{pool.Any(ctx, l, []string{"a", ""}, named), baton.ErrInvalid, "lock name"},
			{pool.Any(ctx, l, []string{"a", "\xff"}, named), baton.ErrInvalid, "UTF-8"},
			{pool.Any(ctx, l, two, named, baton.Shared()), baton.ErrInvalid, "neither Shared nor Limit"},
			{pool.Any(ctx, l, two, named, baton.TTL(0)), baton.ErrInvalid, "TTL"},
			{pool.Any(ctx, plain, two, named), errors.ErrUnsupported, "queue"},
			{pool.Weighted(ctx, l, "", 2, 3, work), baton.ErrInvalid, "lock name"},
			{pool.Weighted(ctx, l, "q", 0, 3, work), baton.ErrInvalid, "weight 0"},
			{pool.Weighted(ctx, l, "q", 4, 3, work), baton.ErrInvalid, "the limit, which is 3"},
			{pool.Weighted(ctx, l, "q", 1, 0, work), baton.ErrInvalid, "the limit, which is 0"},
			{pool.Weighted(ctx, l, "q", pool.MaxWeight+1, 1000, work), baton.ErrInvalid, "100 at most"},
			{pool.Weighted(ctx, l, "q", 2, 3, work, baton.Limit(5)), baton.ErrInvalid, "neither Shared nor Limit"},
			{pool.Weighted(ctx, plain, "q", 2, 3, work), errors.ErrUnsupported, "queue"},
			{pool.Spread(ctx, l, "g", nil, named), baton.ErrInvalid, "at least one shard"},
			{pool.Spread(ctx, l, "", two, named), baton.ErrInvalid, "needs a group"},
			{pool.Spread(ctx, l, "g", []string{"a", ""}, named), baton.ErrInvalid, "empty"},
			{pool.Spread(ctx, l, "g", []string{"a", long}, named), baton.ErrInvalid, "514 bytes"},
			{pool.Spread(ctx, l, "g", two, named, baton.Limit(2)), baton.ErrInvalid, "neither Shared nor Limit"},
			{pool.Spread(ctx, plain, "g", two, named), errors.ErrUnsupported, "queue"},
		} {
			if !errors.Is(c.got, c.want) || !strings.Contains(c.got.Error(), c.says) {
				w.Errorf("case %d: got %v, want %v with %q", i, c.got, c.want, c.says)
			}
		}
		if n := w.requests.Load(); n > 0 {
			w.Errorf("%d requests were made", n)
		}
	})
}
