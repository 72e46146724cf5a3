//go:build linux

package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/idempotent"
	"github.com/baton/baton/once"
)

// In these workloads a cycle is the first delivery of an order, and its wait is all of it.
var (
	oneBuyer = workload{
		name: "orders, 1 ms", about: "first deliveries by one goroutine, with 1 ms added to each round trip",
		clients: 1, goroutines: 1, delay: time.Millisecond,
	}
	manyBuyers = workload{name: "orders, 256", about: "first deliveries by 256 goroutines on one client", clients: 1, goroutines: 256}
)

// saturating is how many new calls a Guard lets at its store at once.
const saturating = 512

var (
	orderPayload = []byte(`{"item":"book","count":1}`)
	orderResult  = bytes.Repeat([]byte("r"), 200)

	errDuplicate = errors.New("a new order was taken for a duplicate")
)

// A shop is how orders are taken by hand on a store, and baton's targets against that.
type shop struct {
	byHand  contender
	targets map[string]float64 // by workload
}

var shops = map[string]shop{
	"redis":    {contender{name: "SET NX + SET", role: peer, open: openRedisOrders}, map[string]float64{oneBuyer.name: 0.85, manyBuyers.name: 0.9}},
	"postgres": {contender{name: "INSERT + UPDATE", role: peer, open: postgres.openOrders}, map[string]float64{oneBuyer.name: 0.7, manyBuyers.name: 0.8}},
	"mysql":    {contender{name: "INSERT + UPDATE", role: peer, open: mySQL.openOrders}, nil},
}

// A till takes one order.
type till func(ctx context.Context, key string) error

// client gives each order a new key.
func (take till) client(closeAll func()) client {
	var orders atomic.Int64
	return client{close: closeAll, lock: func(ctx context.Context, name string) (func() error, error) {
		return func() error { return nil }, take(ctx, name+"-"+strconv.FormatInt(orders.Add(1), 10))
	}}
}

func onLocker(name string, r role, open func(*baton.Locker) (till, error)) contender {
	return contender{name: name, role: r, open: func(at endpoint, _ workload) (client, error) {
		locker, err := baton.Open(context.Background(), at.url)
		if err != nil {
			return client{}, err
		}
		take, err := open(locker)
		if err != nil {
			return client{}, errors.Join(err, locker.Close())
		}
		return take.client(func() { _ = locker.Close() }), nil
	}}
}

func throughOnce(locker *baton.Locker) (till, error) {
	guard, err := once.New(locker)
	return func(ctx context.Context, key string) error {
		_, replayed, err := guard.Do(ctx, key, orderPayload, func(context.Context) ([]byte, error) { return orderResult, nil })
		if replayed {
			return errDuplicate
		}
		return err
	}, err
}

// throughMiddleware calls the handler directly, so that no HTTP server is measured.
func throughMiddleware(locker *baton.Locker) (till, error) {
	guard, err := idempotent.New(locker, idempotent.ByHeader("X-User"))
	if err != nil {
		return nil, err
	}
	handler := guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(orderResult)
	}))
	return func(ctx context.Context, key string) error {
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, "/orders", bytes.NewReader(orderPayload))
		if err != nil {
			return err
		}
		r.Header = http.Header{"X-User": {"ann"}, "Idempotency-Key": {key}, "Content-Type": {"application/json"}}
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, r); w.Code != http.StatusOK || w.Header().Get("Idempotent-Replayed") != "" {
			return fmt.Errorf("a new order got %d, with %v: %s", w.Code, w.Header(), w.Body)
		}
		return nil
	}, nil
}

// orders runs baton beside the recipe by hand.
func (s *suite) orders(t testing.TB, st store) {
	server, shop := st.start(t), shops[st.name]
	all := []contender{onLocker("once", subject, throughOnce), shop.byHand, onLocker("HTTP middleware", subject, throughMiddleware)}
	s.warmUp(t, server, all, manyBuyers)
	for _, w := range []workload{oneBuyer, manyBuyers} {
		r := s.contest(t, st.name, server, all, w)
		if bound, ok := shop.targets[w.name]; ok {
			s.verdicts = append(s.verdicts, r.judge(faster(bound)))
		}
		byHand, middleware := r.series[1], r.series[2]
		s.orderRows = append(s.orderRows, []string{
			r.title(), byHand.cell(cyclesMetric), r.series[0].cell(cyclesMetric), times(r.ratio(cyclesMetric)),
			middleware.cell(cyclesMetric), times(middleware.median(cyclesMetric) / byHand.median(cyclesMetric)),
		})
	}
}

// memoryInUse counts the live heap and the goroutines' stacks.
func memoryInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// overload has ten times more callers than are served at once, on a Locker that also keeps locks.
func (s *suite) overload(t testing.TB, st store) {
	at, w, peak := endpointOf(st.start(t)), manyBuyers, 0.0
	for _, w.goroutines = range []int{s.size(manyBuyers.goroutines), s.size(saturating)} {
		one, err := measure(onLocker("once", subject, throughOnce), at, w, 2*s.duration)
		must(t, errors.Join(err, one.failure))
		peak = max(peak, one.cycles)
	}

	locker, err := baton.Open(t.Context(), at.url)
	must(t, err)
	defer func() { must(t, locker.Close()) }()
	held := make([]*baton.Lock, 20)
	for i := range held {
		held[i], err = locker.Lock(t.Context(), "held-"+strconv.Itoa(i))
		must(t, err)
	}
	take, err := throughOnce(locker)
	must(t, err)
	var lost, unkept atomic.Int64
	counted := till(func(ctx context.Context, key string) error {
		err := take(ctx, key)
		if errors.Is(err, baton.ErrLost) {
			lost.Add(1)
		} else if errors.Is(err, once.ErrNotKept) {
			unkept.Add(1)
		}
		return err
	})

	w.goroutines = s.size(10 * saturating)
	length, memory := s.hold/6, make(chan float64, 2)
	for _, after := range []time.Duration{length / 2, length * 9 / 8} { // the first quarter is not measured
		time.AfterFunc(after, func() { memory <- memoryInUse() })
	}
	stop := s.profile(t, st.name+" overload")
	one, err := measure(contender{open: func(endpoint, workload) (client, error) { return counted.client(func() {}), nil }}, at, w, length)
	stop()
	must(t, err)
	for _, lock := range held {
		if lock.Unlock(t.Context()) != nil {
			lost.Add(1)
		}
	}

	where, early, late := st.name+", overload", <-memory, <-memory
	if one.failure != nil {
		_, _ = fmt.Fprintf(s.out, "%s: one of the failures was %v\n\n", where, one.failure)
	}
	s.overloadRows = append(s.overloadRows, []string{
		fmt.Sprintf("%s, %d callers", st.name, w.goroutines), whole(one.cycles), times(one.cycles / peak), duration(float64(one.p99)),
		strconv.Itoa(one.failures), fmt.Sprintf("%.0f MB, then %.0f MB", early/1e6, late/1e6), whole(float64(lost.Load())),
	})
	s.verdicts = append(s.verdicts,
		verdict{where, "orders/s against the peak", one.cycles / peak, 0.5, times, true},
		verdict{where, "memory near the end against early on", late / early, 1.5, times, false},
		verdict{where, "holds lost", float64(lost.Load()), 0, whole, false},
		verdict{where, "results not kept", float64(unkept.Load()), 0, whole, false})
}

// ordersSection is the manual's part on orders. It is empty if none ran.
func (s *suite) ordersSection() (text string) {
	if s.orderRows != nil {
		text += table([]string{"Workload", "By hand, orders/s", "`once`", "Ratio", "HTTP middleware", "Ratio"}, s.orderRows) + "\n"
	}
	if s.overloadRows != nil {
		text += table([]string{"Overload", "Orders/s", "Against the peak", "p99 time", "Failed", "Memory", "Holds lost"}, s.overloadRows)
	}
	return text
}
