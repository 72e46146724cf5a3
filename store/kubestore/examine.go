package kubestore

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	return []driver.Finding{s.examineRights(ctx), cas.ExamineClock(ctx, s.shared)}
}

func (s *Store) examineRights(ctx context.Context) driver.Finding {
	f := driver.Finding{Check: "rights", Verdict: driver.OK, Detail: "may " + strings.Join(verbs, ", ") + " Leases"}
	var missing []string
	for _, verb := range verbs {
		allowed, err := s.leases.allows(ctx, verb)
		if err != nil {
			return driver.Finding{Check: f.Check, Verdict: driver.Unknown, Detail: err.Error()}
		}
		if !allowed {
			missing = append(missing, verb)
		}
	}
	if len(missing) > 0 {
		f.Verdict, f.Detail, f.Fix = driver.Risk, "may not "+strings.Join(missing, ", ")+" Leases", s.leases.roleToAdd()
	}
	return f
}

func (a *api) allows(ctx context.Context, verb string) (bool, error) {
	type attributes = map[string]string
	body, _ := json.Marshal(map[string]map[string]attributes{"spec": {"resourceAttributes": { // strings always encode
		"namespace": a.namespace, "group": "coordination.k8s.io", "resource": "leases", "verb": verb,
	}}})
	var review struct{ Status struct{ Allowed bool } }
	_, err := call(ctx, a, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body, &review)
	return review.Status.Allowed, err
}
