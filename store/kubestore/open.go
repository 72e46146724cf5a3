package kubestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/address"
	"github.com/baton/baton/internal/storekit/httpconn"
)

func init() { driver.Register("k8s", open) }

var (
	// accountDir is where a pod finds its service account.
	accountDir    = "/var/run/secrets/kubernetes.io/serviceaccount"
	namespaceForm = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
)

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	a, err := parse(u)
	if err != nil {
		return nil, fmt.Errorf("%w k8s settings: %w", driver.ErrInvalid, err)
	}
	s := newStore(a)
	s.ownsClient = true
	if _, _, err := s.leases.Load(ctx, "probe"); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func parse(u *url.URL) (*api, error) {
	params, err := address.Syntax{Known: append([]string{"server", "token_file", "context", "kubeconfig"}, address.TLSFileParams...)}.ReadURL(u)
	if err != nil {
		return nil, err
	}
	if u.User != nil || strings.Trim(u.Path, "/") != "" {
		return nil, errors.New("write it as k8s://NAMESPACE, with no user or path")
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	// All requests share one connection, so a dead one must be noticed within a lease.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: time.Second, PingTimeout: 2 * time.Second}
	httpconn.Tune(transport)
	a := &api{client: &http.Client{Transport: transport}, namespace: strings.ToLower(u.Host)}

	if params.Has("context") || params.Has("kubeconfig") || params["server"] == "" && podsServer() == "" {
		err = a.followKubeconfig(params, transport)
	} else {
		err = a.followURL(params, transport)
	}
	if err != nil {
		return nil, err
	}
	a.server = strings.TrimRight(a.server, "/")
	server, err := httpconn.Endpoint("server", a.server)
	switch {
	case err != nil:
		return nil, err
	case !namespaceForm.MatchString(a.namespace):
		return nil, errors.New("the host must be a namespace; give the server as ?server=https://host:6443")
	case server.Scheme == "http" && a.tokenFile != "":
		return nil, errors.New("a token is sent over https only")
	case server.Scheme == "http" && params.AsksForTLS():
		return nil, errors.New("the tls_ parameters need an https server")
	}
	return a, nil
}

// podsServer is empty outside a pod.
func podsServer() string {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return ""
	}
	return "https://" + net.JoinHostPort(host, port)
}

func (a *api) followKubeconfig(params address.Params, transport *http.Transport) error {
	if params.Has("server") || params.Has("token_file") || params.AsksForTLS() {
		return errors.New("use either a kubeconfig, or ?server=https://host:6443 with token_file and the tls_ parameters")
	}
	config, err := findKubeconfig(params["kubeconfig"])
	if err != nil {
		return err
	}
	return config.apply(params["context"], a, transport)
}

// followURL takes from the pod what the URL leaves out.
func (a *api) followURL(params address.Params, transport *http.Transport) (err error) {
	a.server, a.tokenFile = params["server"], params["token_file"]
	if a.server == "" { // the pod's token goes to no other server
		a.server, a.tokenFile = podsServer(), cmp.Or(a.tokenFile, filepath.Join(accountDir, "token"))
		params["tls_ca"] = cmp.Or(params["tls_ca"], filepath.Join(accountDir, "ca.crt"))
	}
	if a.namespace == "" {
		own, err := os.ReadFile(filepath.Join(accountDir, "namespace"))
		if err != nil {
			return fmt.Errorf("name the namespace, as in k8s://default: %w", err)
		}
		a.namespace = strings.TrimSpace(string(own))
	}
	transport.TLSClientConfig, err = params.TLS(true)
	return err
}
