package kubestore

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/password"
)

const (
	// pluginPause is the least time between two runs of a plugin.
	pluginPause = time.Second
	// refreshAhead is how long before a login expires the next is fetched, so that no renewal waits for that.
	refreshAhead = time.Minute
)

// An execConfig names a program that prints a login, such as aws or gke-gcloud-auth-plugin.
type execConfig struct {
	APIVersion         string `yaml:"apiVersion"`
	Command            string
	Args               []string
	Env                []struct{ Name, Value string }
	ProvideClusterInfo bool   `yaml:"provideClusterInfo"`
	InteractiveMode    string `yaml:"interactiveMode"`
}

// An execRequest tells a plugin what is wanted.
type execRequest struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Interactive bool     `json:"interactive"`
		Cluster     *cluster `json:"cluster,omitempty"`
	} `json:"spec"`
}

// A plugin keeps the latest login of an execConfig, and runs its program once at a time.
type plugin struct {
	config    execConfig
	env       []string
	transport *http.Transport // is copied for each client certificate

	mu      sync.Mutex
	current *pluginLogin
	running chan struct{} // closed when the run ends; nil without one
	ran     time.Time
	failure error // of the latest run
}

type pluginLogin struct {
	login
	refresh, expires time.Time // zero for never
}

func newPlugin(config execConfig, to cluster, transport *http.Transport) (*plugin, error) {
	switch {
	case config.Command == "":
		return nil, errors.New("exec names no command")
	case config.InteractiveMode == "Always":
		return nil, errors.New("its exec plugin always needs a terminal, which baton does not give it")
	}
	request := execRequest{APIVersion: config.APIVersion, Kind: "ExecCredential"}
	if config.ProvideClusterInfo {
		request.Spec.Cluster = &to
	}
	info, _ := json.Marshal(request) // strings always encode
	p := &plugin{config: config, transport: transport, env: []string{"KUBERNETES_EXEC_INFO=" + string(info)}}
	for _, variable := range config.Env {
		p.env = append(p.env, variable.Name+"="+variable.Value)
	}
	return p, nil
}

func passed(t time.Time) bool { return !t.IsZero() && time.Now().After(t) }

// login waits for the program only if there is no login that may still work.
func (p *plugin) login(ctx context.Context) (login, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if (p.current == nil || passed(p.current.refresh)) && p.running == nil && time.Since(p.ran) >= pluginPause {
		p.running = make(chan struct{})
		go p.refresh()
	}
	if running := p.running; running != nil && (p.current == nil || passed(p.current.expires)) {
		p.mu.Unlock()
		select {
		case <-running:
		case <-ctx.Done():
		}
		if p.mu.Lock(); ctx.Err() != nil {
			return login{}, fmt.Errorf("waiting for the exec plugin: %w", ctx.Err())
		}
	}
	switch {
	case p.current == nil: // it has never worked
		return login{}, fmt.Errorf("%w: %w", driver.ErrRefused, p.failure)
	case p.failure != nil && passed(p.current.expires):
		return login{}, &driver.NotNow{After: pluginPause, Err: p.failure}
	}
	return p.current.login, nil
}

// rejected has a login replaced that the server did not take. It stays in use meanwhile,
// since the fault may be the server's.
func (p *plugin) rejected(l login) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current.login == l {
		p.current.refresh = p.ran
	}
}

func (p *plugin) refresh() {
	next, err := p.run()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ran, p.failure = time.Now(), nil; err != nil {
		p.failure = fmt.Errorf("the kubeconfig's exec plugin %q %w", filepath.Base(p.config.Command), err)
	} else {
		p.closeLocked()
		p.current = next
	}
	close(p.running)
	p.running = nil
}

func (p *plugin) run() (*pluginLogin, error) {
	out, err := password.Output(func(ctx context.Context) *exec.Cmd {
		cmd := exec.CommandContext(ctx, p.config.Command, p.config.Args...)
		cmd.Env = append(os.Environ(), p.env...)
		return cmd
	})
	if err != nil {
		return nil, err
	}
	var reply struct {
		Status struct {
			Token, ClientCertificateData, ClientKeyData string
			ExpirationTimestamp                         time.Time
		}
	}
	status := &reply.Status
	if json.Unmarshal([]byte(out), &reply) != nil || status.Token == "" && status.ClientCertificateData == "" {
		return nil, errors.New("printed no ExecCredential with a token or a certificate")
	}
	next := &pluginLogin{login: login{token: status.Token}, expires: status.ExpirationTimestamp}
	if !next.expires.IsZero() {
		next.refresh = next.expires.Add(-min(refreshAhead, max(time.Until(next.expires)/2, 0)))
	}
	if status.ClientCertificateData != "" { // a connection keeps its certificate, so each needs new ones
		pair, err := tls.X509KeyPair([]byte(status.ClientCertificateData), []byte(status.ClientKeyData))
		if err != nil {
			return nil, fmt.Errorf("printed a bad certificate or key: %w", err)
		}
		transport := p.transport.Clone()
		transport.TLSClientConfig.Certificates = []tls.Certificate{pair}
		next.client = &http.Client{Transport: transport}
	}
	return next, nil
}

func (p *plugin) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeLocked()
}

func (p *plugin) closeLocked() {
	if p.current != nil && p.current.client != nil {
		p.current.client.CloseIdleConnections()
	}
}
