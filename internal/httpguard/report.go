package httpguard

import "context"

// An Outcome says what a guard did with a request.
type Outcome string

// The outcomes, as the proxy's log spells them.
const (
	Forwarded   Outcome = "forwarded"
	Replayed    Outcome = "replayed"
	InFlight    Outcome = "in-flight"
	Interrupted Outcome = "interrupted"
	Refused     Outcome = "refused"
)

// A Report is where a guard tells the proxy about one request. It stays zero for a
// request that is not guarded.
type Report struct {
	Outcome Outcome
	Key     string // the request's idempotent.Key, or ""
}

type reportKey struct{}

// Onto returns a context that carries the Report.
func (r *Report) Onto(ctx context.Context) context.Context {
	return context.WithValue(ctx, reportKey{}, r)
}

// Note fills in the Report that ctx carries, if there is one. The last call counts.
func Note(ctx context.Context, outcome Outcome, key string) {
	if r, ok := ctx.Value(reportKey{}).(*Report); ok {
		*r = Report{outcome, key}
	}
}
