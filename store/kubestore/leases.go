package kubestore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/storekit/httpconn"
)

const (
	namePrefix = "baton-"
	annotation = "baton/record"
	label      = "app.kubernetes.io/managed-by"
	labelValue = "baton"

	// These labels let the server pick Leases, so that a client need not read them all.
	kindLabel   = "baton/kind"         // the first word of the key: lock or response
	neededLabel = "baton/needed-until" // in Unix seconds

	// stalePage is small because a Lease may hold a large response.
	stalePage = 16

	// maxPlainWatches bounds the watches over HTTP/1, where each takes up a
	// connection. Renewals need the rest, so further names are polled.
	maxPlainWatches = 16
)

var errTooManyWatches = errors.New("too many watches")

// leases is the [cas.Backend] of one namespace.
type leases struct{ *api }

type lease struct {
	Metadata metadata `json:"metadata"`
	Spec     struct {
		HolderIdentity string `json:"holderIdentity,omitempty"`
	} `json:"spec"`
}

type metadata struct {
	Name            string                     `json:"name,omitempty"`
	UID             string                     `json:"uid,omitempty"`
	ResourceVersion string                     `json:"resourceVersion,omitempty"`
	Labels          map[string]string          `json:"labels,omitempty"`
	Annotations     map[string]string          `json:"annotations,omitempty"`
	ManagedFields   []struct{ Time time.Time } `json:"managedFields,omitempty"`
	Continue        string                     `json:"continue,omitempty"` // of a list
}

// record puts into the version all that an update must send back. Without the UID, it would
// create a Lease that has been deleted. And it replaces other tools' labels and annotations too.
func (l lease) record() cas.Record {
	m := l.Metadata
	kept := metadata{UID: m.UID, ResourceVersion: m.ResourceVersion, Labels: m.Labels, Annotations: maps.Clone(m.Annotations)}
	delete(kept.Annotations, annotation)
	version, _ := json.Marshal(kept) // strings always encode
	return cas.Record{Key: strings.TrimPrefix(m.Name, namePrefix), Version: string(version), Body: []byte(m.Annotations[annotation])}
}

// written is when the Lease was last changed. The API server stamps each writer's entry.
func (l lease) written() (latest time.Time) {
	for _, writer := range l.Metadata.ManagedFields {
		if writer.Time.After(latest) {
			latest = writer.Time
		}
	}
	return latest
}

func atVersion(version string) metadata {
	m := metadata{Labels: map[string]string{}, Annotations: map[string]string{}}
	_ = json.Unmarshal([]byte(version), &m) // it is empty for a new Lease
	return m
}

func (s *leases) all() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + url.PathEscape(s.namespace) + "/leases"
}

func (s *leases) one(key string) string { return s.all() + "/" + namePrefix + key }

func (s *leases) Load(ctx context.Context, key string) (cas.Record, cas.Clock, error) {
	var l lease
	now, err := call(ctx, s.api, http.MethodGet, s.one(key), nil, &l)
	if hasStatus(err, http.StatusNotFound) {
		return cas.Record{}, now, nil
	}
	now.Written = l.written()
	return l.record(), now, err
}

func (s *leases) Swap(ctx context.Context, w cas.Write) (string, cas.Clock, error) {
	l := lease{Metadata: atVersion(w.Version)}
	l.Metadata.Name, l.Metadata.Annotations[annotation], l.Spec.HolderIdentity = namePrefix+w.Key, string(w.Body), w.Holder
	kind, _, _ := strings.Cut(w.Key, "-")
	maps.Copy(l.Metadata.Labels, map[string]string{label: labelValue, kindLabel: kind, neededLabel: fmt.Sprint(w.Needed.Unix())})
	body, _ := json.Marshal(l) // strings always encode
	method, path := http.MethodPut, s.one(w.Key)
	if w.Version == "" {
		method, path = http.MethodPost, s.all()
	}
	var stored lease
	now, err := call(ctx, s.api, method, path, body, &stored)
	switch missing := hasStatus(err, http.StatusNotFound); {
	case missing && w.Version == "":
		err = fmt.Errorf("%w: %w", driver.ErrRefused, err) // the namespace
	case missing || hasStatus(err, http.StatusConflict):
		err = cas.ErrConflict
	}
	now.Written = stored.written()
	return stored.record().Version, now, err
}

func (s *leases) Delete(ctx context.Context, key, version string) error {
	m := atVersion(version)
	body, _ := json.Marshal(map[string]metadata{"preconditions": {UID: m.UID, ResourceVersion: m.ResourceVersion}}) // strings always encode
	_, err := call(ctx, s.api, http.MethodDelete, s.one(key), body, new(struct{}))
	return err
}

func (s *leases) List(ctx context.Context, prefix string) (records []cas.Record, now cas.Clock, err error) {
	var selector string
	if strings.HasPrefix(prefix, "lock-") {
		selector = "," + kindLabel + "!=response" // which takes in Leases without the label
	}
	for next, more := "", true; more && err == nil; more = next != "" {
		var page []cas.Record
		page, next, now, err = s.page(ctx, prefix, selector, 500, next)
		records = append(records, page...)
	}
	return records, now, err
}

// Stale goes through the Leases whose time has passed, and then through those without that label.
func (s *leases) Stale(ctx context.Context, t time.Time, page string) ([]cas.Record, string, error) {
	const unlabelled = "!" // begins the pages of the second kind
	selector, mark := fmt.Sprintf(",%s<%d", neededLabel, t.Unix()), ""
	page, second := strings.CutPrefix(page, unlabelled)
	if second {
		selector, mark = ",!"+neededLabel, unlabelled
	}
	records, next, _, err := s.page(ctx, "", selector, stalePage, page)
	switch {
	case next != "":
		next = mark + next
	case !second:
		next = unlabelled
	}
	return records, next, err
}

// page lists those of baton's Leases that also match the further selector.
func (s *leases) page(ctx context.Context, prefix, further string, limit int, from string) (records []cas.Record, next string, _ cas.Clock, _ error) {
	query := url.Values{"labelSelector": {label + "=" + labelValue + further}, "limit": {fmt.Sprint(limit)}, "continue": {from}}
	var page struct {
		Metadata metadata
		Items    []lease
	}
	now, err := call(ctx, s.api, http.MethodGet, s.all()+"?"+query.Encode(), nil, &page)
	for _, l := range page.Items {
		if strings.HasPrefix(l.Metadata.Name, namePrefix+prefix) {
			records = append(records, l.record())
		}
	}
	return records, page.Metadata.Continue, now, err
}

// Watch starts from any version that the server has at hand, so none can be too
// old. That state comes as a first event.
func (s *leases) Watch(ctx context.Context, key string, changed func()) error {
	defer s.watches.Add(-1)
	if s.watches.Add(1) > maxPlainWatches && !s.multiplexed.Load() {
		return errTooManyWatches
	}
	query := url.Values{"watch": {"true"}, "resourceVersion": {"0"}, "fieldSelector": {"metadata.name=" + namePrefix + key}}
	resp, err := s.send(ctx, http.MethodGet, s.all()+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return httpconn.NotNow(resp.StatusCode, resp.Header, &statusError{code: resp.StatusCode})
	}
	for events := json.NewDecoder(resp.Body); err == nil; err = events.Decode(new(struct{})) {
		changed()
	}
	return err
}
