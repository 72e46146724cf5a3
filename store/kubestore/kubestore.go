// Package kubestore keeps baton's locks in Kubernetes Lease objects.
//
// Importing it registers URLs of the form
//
//	k8s://namespace
//	k8s://namespace?context=name&kubeconfig=/path/config
//	k8s://namespace?server=https://host:6443&token_file=/path/token&tls_ca=/path/ca.crt
//
// The first uses a pod's service account, and elsewhere the kubeconfig, as kubectl
// does. A name's queue is one Lease, and waiters are woken by a watch. The package
// speaks plain HTTP, so it asks for no version of client-go.
package kubestore

import (
	"net/http"
	"strings"

	"github.com/baton/baton/driver/cas"
)

// maxBody leaves room for others in the 256 KiB of an object's annotations.
const maxBody = 250_000

// A Store is a client of the locks in one namespace. Pass it to baton.New.
type Store struct {
	*shared
	leases     *leases
	ownsClient bool
}

type shared = cas.Store

// New returns a store in a namespace of the API server at the URL server. The
// client must log in by itself, as that of client-go's rest.HTTPClientFor does.
// New makes no request, and the store never closes the client's connections.
func New(client *http.Client, server, namespace string) *Store {
	return newStore(&api{client: client, server: strings.TrimRight(server, "/"), namespace: namespace})
}

func newStore(a *api) *Store {
	l := &leases{a}
	return &Store{shared: cas.New(l, cas.Config{MaxBody: maxBody, CheckClock: true}), leases: l}
}

// Close implements [driver.Driver].
func (s *Store) Close() error {
	err := s.shared.Close()
	if s.ownsClient {
		s.leases.client.CloseIdleConnections()
	}
	if s.leases.plugin != nil {
		s.leases.plugin.close()
	}
	return err
}
