// Package otelbaton reports what a Locker does to OpenTelemetry: metrics, and a
// span for each wait, each hold and each look for a stored result.
package otelbaton

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/baton/baton"
)

const scope = "github.com/baton/baton/otelbaton"

// An Option configures [Observe].
type Option func(*observer)

// MeterProvider sets where metrics go. The default is the global provider.
func MeterProvider(p metric.MeterProvider) Option {
	return func(o *observer) { o.meter = p.Meter(scope) }
}

// TracerProvider sets where spans go. The default is the global provider.
func TracerProvider(p trace.TracerProvider) Option {
	return func(o *observer) { o.tracer = p.Tracer(scope) }
}

// Group labels metrics with baton.group, as fn maps it from the lock's name. fn
// must give few values, and always the same for one name. Without it names are
// on spans only, since there can be millions of them.
func Group(fn func(name string) string) Option {
	return func(o *observer) { o.group = fn }
}

// Observe returns the option that turns telemetry on. Give it to baton.Open.
func Observe(opts ...Option) baton.Option {
	o := &observer{meter: otel.Meter(scope), tracer: otel.Tracer(scope)}
	for _, opt := range opts {
		opt(o)
	}
	o.waitTime = o.seconds("baton.wait.duration", "Time from asking for a lock to getting it or giving up.")
	o.holdTime = o.seconds("baton.hold.duration", "Time from getting a lock to releasing or losing it.")
	o.lookTime = o.seconds("baton.look.duration", "Time that the store took to say whether it has a result.")
	o.waiters = o.gauge("baton.waiters", "Calls that are waiting for a lock.")
	o.holds = o.gauge("baton.holds", "Locks that are held.")
	o.losses = o.counter("baton.losses", "Holds that were lost before Unlock.")
	o.failures = o.counter("baton.renewal.failures", "Renewals of a hold that failed.")
	o.replays = o.counter("baton.replays", "Requests that were answered with a stored response.")
	return baton.Observe(o.observe)
}

type observer struct {
	meter  metric.Meter
	tracer trace.Tracer
	group  func(string) string

	waitTime, holdTime, lookTime metric.Float64Histogram
	waiters, holds               metric.Int64UpDownCounter
	losses, failures, replays    metric.Int64Counter
}

func (o *observer) observe(ctx context.Context, e baton.Event) {
	switch e.Kind {
	case baton.EventAsked:
		o.waiters.Add(ctx, 1, o.labels(e))
	case baton.EventGranted:
		o.holds.Add(ctx, 1, o.labels(e))
		fallthrough
	case baton.EventGaveUp:
		o.waiters.Add(ctx, -1, o.labels(e))
		o.finish(ctx, "baton.wait", o.waitTime, e, attribute.Float64("baton.queued_seconds", e.Queued.Seconds()),
			attribute.Float64("baton.store_seconds", (time.Since(e.Since)-e.Queued).Seconds()))
	case baton.EventLost:
		o.losses.Add(ctx, 1, o.labels(e))
		fallthrough
	case baton.EventReleased:
		o.holds.Add(ctx, -1, o.labels(e))
		o.finish(ctx, "baton.hold", o.holdTime, e)
	case baton.EventRenewFailed:
		o.failures.Add(ctx, 1, o.labels(e))
	case baton.EventLooked:
		o.finish(ctx, "baton.look", o.lookTime, e)
	case baton.EventReplayed:
		o.replays.Add(ctx, 1, o.labels(e))
	}
}

// finish records a wait, a hold or a look. Its span is made only now, and backdated, so
// that the observer keeps no state per lock.
func (o *observer) finish(ctx context.Context, name string, durations metric.Float64Histogram, e baton.Event, more ...attribute.KeyValue) {
	result := attribute.String("baton.outcome", outcome(e))
	durations.Record(ctx, time.Since(e.Since).Seconds(), o.labels(e, result))
	if e.Mode != "" { // a look has no claim
		more = append(more, attribute.String("baton.mode", e.Mode), attribute.Int64("baton.token", e.Token))
	}
	_, span := o.tracer.Start(ctx, name, trace.WithTimestamp(e.Since),
		trace.WithAttributes(append(more, attribute.String("baton.name", e.Name), result)...))
	if e.Err != nil && !errors.Is(e.Err, baton.ErrBusy) {
		span.SetStatus(codes.Error, e.Err.Error())
	}
	span.End()
}

func (o *observer) labels(e baton.Event, labels ...attribute.KeyValue) metric.MeasurementOption {
	if e.Mode != "" {
		labels = append(labels, attribute.String("baton.mode", e.Mode))
	}
	if o.group != nil {
		labels = append(labels, attribute.String("baton.group", o.group(e.Name)))
	}
	return metric.WithAttributes(labels...)
}

func outcome(e baton.Event) string {
	switch {
	case e.Kind == baton.EventGranted:
		return "granted"
	case e.Kind == baton.EventLost:
		return "lost"
	case e.Err == nil && e.Kind == baton.EventLooked:
		return "answered"
	case e.Err == nil:
		return "released"
	case errors.Is(e.Err, baton.ErrBusy):
		return "busy"
	case errors.Is(e.Err, baton.ErrUnavailable):
		return "unavailable"
	case errors.Is(e.Err, baton.ErrClosed):
		return "closed"
	case errors.Is(e.Err, context.Canceled), errors.Is(e.Err, context.DeadlineExceeded):
		return "cancelled"
	}
	return "refused"
}

func (o *observer) seconds(name, about string) metric.Float64Histogram {
	h, err := o.meter.Float64Histogram(name, metric.WithDescription(about), metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800))
	report(err)
	return h
}

func (o *observer) gauge(name, about string) metric.Int64UpDownCounter {
	g, err := o.meter.Int64UpDownCounter(name, metric.WithDescription(about))
	report(err)
	return g
}

func (o *observer) counter(name, about string) metric.Int64Counter {
	c, err := o.meter.Int64Counter(name, metric.WithDescription(about))
	report(err)
	return c
}

// report follows OpenTelemetry's rule that telemetry never fails its program.
func report(err error) {
	if err != nil {
		otel.Handle(err)
	}
}
