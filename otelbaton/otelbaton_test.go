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
