package kubestore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
)

const (
	namePrefix = "baton-"
	annotation = "baton/record"
	label      = "app.kubernetes.io/managed-by"
	labelValue = "baton"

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
	Name            string            `json:"name,omitempty"`
	UID             string            `json:"uid,omitempty"`
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	Continue        string            `json:"continue,omitempty"` // of a list
}

// record puts the UID into the version: given only an old resource version, an
// update would create a Lease that has been deleted.
func (l lease) record() cas.Record {
	m := l.Metadata
	return cas.Record{
		Key: strings.TrimPrefix(m.Name, namePrefix), Version: m.UID + " " + m.ResourceVersion, Body: []byte(m.Annotations[annotation]),
	}
}

func atVersion(version string) (m metadata) {
	m.UID, m.ResourceVersion, _ = strings.Cut(version, " ")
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
	return l.record(), now, err
}

func (s *leases) Swap(ctx context.Context, w cas.Write) (string, cas.Clock, error) {
	l := lease{Metadata: atVersion(w.Version)}
	l.Metadata.Name, l.Spec.HolderIdentity = namePrefix+w.Key, w.Holder
	l.Metadata.Labels, l.Metadata.Annotations = map[string]string{label: labelValue}, map[string]string{annotation: string(w.Body)}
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
	return stored.record().Version, now, err
}

func (s *leases) Delete(ctx context.Context, key, version string) error {
	body, _ := json.Marshal(map[string]metadata{"preconditions": atVersion(version)}) // strings always encode
	_, err := call(ctx, s.api, http.MethodDelete, s.one(key), body, new(struct{}))
	return err
}

func (s *leases) List(ctx context.Context, prefix string) (records []cas.Record, now cas.Clock, err error) {
	query := url.Values{"labelSelector": {label + "=" + labelValue}, "limit": {"500"}}
	for {
		var page struct {
			Metadata metadata
			Items    []lease
		}
		if now, err = call(ctx, s.api, http.MethodGet, s.all()+"?"+query.Encode(), nil, &page); err != nil {
			return nil, now, err
		}
		for _, l := range page.Items {
			if strings.HasPrefix(l.Metadata.Name, namePrefix+prefix) {
				records = append(records, l.record())
			}
		}
		if page.Metadata.Continue == "" {
			return records, now, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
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
		return &statusError{code: resp.StatusCode}
	}
	for events := json.NewDecoder(resp.Body); err == nil; err = events.Decode(new(struct{})) {
		changed()
	}
	return err
}
