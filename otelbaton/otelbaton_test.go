package otelbaton_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/once"
	"github.com/baton/baton/otelbaton"
	"github.com/baton/baton/store/memstore"
)

// play holds a lock for 5 s and loses it, while one call gives up after 1 s and
// another waits for it and then keeps it.
func play(ctx context.Context, t *testing.T, opts ...otelbaton.Option) {
	store := memstore.New()
	locker, err := baton.New(store, otelbaton.Observe(opts...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	if _, err := locker.Lock(ctx, "stock/phone"); err != nil {
		t.Fatal(err)
	}
	if _, err := locker.Lock(ctx, "stock/phone", baton.Wait(time.Second)); !errors.Is(err, baton.ErrBusy) {
		t.Fatal(err)
	}
	time.AfterFunc(4*time.Second, func() { store.Lose("stock/phone") })
	if _, err := locker.Lock(ctx, "stock/phone"); err != nil {
		t.Fatal(err)
	}
	store.SetOutage(true)
	time.Sleep(2667 * time.Millisecond) // just past its second renewal since it queued
	locker.Report(ctx, baton.Event{Kind: baton.EventReplayed, Name: "order/1"})
}

func collect(t *testing.T, reader *sdkmetric.ManualReader) map[string]float64 {
	var data metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		key := func(labels attribute.Set) string {
			return m.Name + " " + strings.ReplaceAll(labels.Encoded(attribute.DefaultEncoder()), "baton.", "")
		}
		switch points := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range points.DataPoints {
				values[key(p.Attributes)] = float64(p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range points.DataPoints {
				values[key(p.Attributes)] = p.Sum
			}
		}
	}
	return values
}

func TestMetricsCountWhatHappenedAndLeaveNamesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		play(t.Context(), t, otelbaton.MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		want := map[string]float64{
			"baton.wait.duration mode=exclusive,outcome=granted": 4,
			"baton.wait.duration mode=exclusive,outcome=busy":    1,
			"baton.hold.duration mode=exclusive,outcome=lost":    5,
			"baton.waiters mode=exclusive":                       0,
			"baton.holds mode=exclusive":                         1,
			"baton.losses mode=exclusive":                        1,
			"baton.renewal.failures mode=exclusive":              1,
			"baton.replays ":                                     1,
		}
		if got := collect(t, reader); !maps.Equal(got, want) {
			t.Errorf("got %v\nwant %v", got, want)
		}
	})
}

func TestGroupLabelsMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := sdkmetric.NewManualReader()
		play(t.Context(), t, otelbaton.MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))),
			otelbaton.Group(func(name string) string { return name[:5] }))
		if got := collect(t, reader); got["baton.holds group=stock,mode=exclusive"] != 1 || got["baton.replays group=order"] != 1 {
			t.Errorf("got %v", got)
		}
	})
}

func TestEachWaitAndHoldIsASpanUnderTheCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		ctx, parent := provider.Tracer("test").Start(t.Context(), "request")
		play(ctx, t, otelbaton.TracerProvider(provider))
		var got []string
		for _, s := range spans.Ended() {
			got = append(got, fmt.Sprint(s.Name(), " ", s.EndTime().Sub(s.StartTime()), " ", s.Status().Code))
			if s.Parent().SpanID() != parent.SpanContext().SpanID() || !slices.Contains(s.Attributes(), attribute.String("baton.name", "stock/phone")) {
				t.Errorf("%s has parent %v and attributes %v", s.Name(), s.Parent().SpanID(), s.Attributes())
			}
		}
		want := []string{"baton.wait 0s Unset", "baton.wait 1s Unset", "baton.hold 5s Error", "baton.wait 4s Unset"}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// A slowStore takes its time to answer a new claim or a look.
type slowStore struct {
	driver.Driver
	driver.Responses
	delay time.Duration
}

func (s slowStore) Enqueue(ctx context.Context, c driver.Claim) (driver.Status, error) {
	time.Sleep(s.delay)
	return s.Driver.Enqueue(ctx, c)
}

func (s slowStore) LoadResponse(ctx context.Context, key string) ([]byte, error) {
	time.Sleep(s.delay)
	return s.Responses.LoadResponse(ctx, key)
}

// traced returns a Locker, and a function that describes its waits and looks so far.
func traced(t *testing.T, d driver.Driver) (*baton.Locker, func() []string) {
	spans := tracetest.NewSpanRecorder()
	locker, err := baton.New(d, otelbaton.Observe(otelbaton.TracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close() })
	return locker, func() (texts []string) {
		for _, s := range spans.Ended() {
			set := attribute.NewSet(s.Attributes()...)
			value := func(key attribute.Key) attribute.Value {
				v, _ := set.Value(key)
				return v
			}
			text := fmt.Sprint(s.Name(), " ", value("baton.outcome").AsString(), " ", s.EndTime().Sub(s.StartTime()))
			switch s.Name() {
			case "baton.wait":
				texts = append(texts, fmt.Sprintf("%s queued=%v store=%v", text, value("baton.queued_seconds").AsFloat64(), value("baton.store_seconds").AsFloat64()))
			case "baton.look":
				texts = append(texts, text)
			}
		}
		return texts
	}
}

func TestASpanTellsContentionFromASlowStore(t *testing.T) {
	for want, slow := range map[string]func(*memstore.Store, *baton.Locker) driver.Driver{
		"baton.wait granted 2s queued=2 store=0": func(store *memstore.Store, other *baton.Locker) driver.Driver {
			lock, _ := other.Lock(context.Background(), "x")
			time.AfterFunc(2*time.Second, func() { _ = lock.Unlock(context.Background()) })
			return store
		},
		"baton.wait granted 2s queued=0 store=2": func(store *memstore.Store, _ *baton.Locker) driver.Driver {
			return slowStore{store, store, 2 * time.Second}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := memstore.New()
			other, _ := traced(t, store)
			locker, spans := traced(t, slow(store, other))
			if _, err := locker.Lock(t.Context(), "x"); err != nil {
				t.Fatal(err)
			}
			if got := spans(); !slices.Equal(got, []string{want}) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestALookForAResultIsASpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		for _, c := range []struct {
			store  driver.Driver
			outage bool
			want   string
		}{
			{store, false, "baton.wait granted 0s queued=0 store=0"},
			{store, false, "baton.look answered 0s"},
			{slowStore{store, store, time.Second}, false, "baton.look answered 1s"},
			{slowStore{store, store, time.Second}, true, "baton.look unavailable 1s"},
		} {
			store.SetOutage(c.outage)
			locker, spans := traced(t, c.store)
			guard, err := once.New(locker)
			if err != nil {
				t.Fatal(err)
			}
			_, _, err = guard.Do(t.Context(), "order", nil, func(context.Context) ([]byte, error) { return nil, nil })
			if got := spans(); !slices.Contains(got, c.want) || (err != nil) != c.outage {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		}
	})
}
