package kubestore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/httpconn"
)

// verbs are what the store does with Leases.
var verbs = []string{"get", "list", "watch", "create", "update", "delete"}

// An api makes requests to one API server.
type api struct {
	client            *http.Client
	server, namespace string
	token             string
	tokenFile         string // read for each request, since it is replaced while a pod runs
	plugin            *plugin
	logins            httpconn.Logins

	multiplexed atomic.Bool // the latest answer came over HTTP/2
	watches     atomic.Int32
}

// A statusError is an answer other than success.
type statusError struct {
	code    int
	message string
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the Kubernetes API answers %d %s: %q", e.code, http.StatusText(e.code), e.message)
}

func hasStatus(err error, code int) bool {
	status, ok := errors.AsType[*statusError](err)
	return ok && status.code == code
}

// call decodes the answer into reply. The clock is set for every answer.
func call[Reply any](ctx context.Context, a *api, method, path string, body []byte, reply *Reply) (cas.Clock, error) {
	now, err := callOnce(ctx, a, method, path, body, reply)
	// The server may only just have become ready, or have failed for a moment to check the login.
	if errors.Is(err, driver.ErrRefused) && (hasStatus(err, http.StatusForbidden) || hasStatus(err, http.StatusUnauthorized)) {
		return callOnce(ctx, a, method, path, body, reply)
	}
	return now, err
}

func callOnce[Reply any](ctx context.Context, a *api, method, path string, body []byte, reply *Reply) (cas.Clock, error) {
	resp, err := a.send(ctx, method, path, body)
	if err != nil {
		return cas.Clock{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	date, _ := http.ParseTime(resp.Header.Get("Date")) // package cas reports a missing one
	now := cas.Clock{Time: date, Precision: time.Second}
	if resp.StatusCode >= 300 {
		return now, a.failure(ctx, resp)
	}
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return now, err
	}
	if err := json.Unmarshal(text, reply); err != nil {
		return now, notKubernetes(err)
	}
	return now, nil
}

func notKubernetes(cause error) error {
	return fmt.Errorf("%w: the server does not answer as the Kubernetes API does: %w", driver.ErrRefused, cause)
}

func (a *api) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, a.server+path, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("%w server: write it as https://host:6443", driver.ErrInvalid)
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "baton")
	login, err := a.login(ctx)
	if err != nil {
		return nil, err
	}
	if login.token != "" {
		req.Header.Set("Authorization", "Bearer "+login.token)
	}
	resp, err := cmp.Or(login.client, a.client).Do(req)
	if err == nil {
		a.multiplexed.Store(resp.ProtoMajor > 1)
		if err := a.noteAnswer(login, resp.StatusCode); err != nil {
			_ = resp.Body.Close()
			return nil, err
		}
	}
	if _, bad := errors.AsType[*tls.CertificateVerificationError](err); bad {
		return nil, fmt.Errorf("%w: %w; name the cluster's authority with tls_ca, or in the kubeconfig", driver.ErrRefused, err)
	}
	return resp, err
}

// failure says which answers need a person.
func (a *api) failure(ctx context.Context, resp *http.Response) error {
	var status struct{ Kind, Message string }
	text, cutOff := io.ReadAll(io.LimitReader(resp.Body, 16<<10))
	if cutOff != nil {
		return cutOff
	}
	_ = json.Unmarshal(text, &status) // a proxy's answer has neither
	err := &statusError{resp.StatusCode, status.Message}
	switch code := resp.StatusCode; {
	case code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= 500:
		return httpconn.NotNow(code, resp.Header, err)
	case status.Kind != "Status" && code == http.StatusUnauthorized:
		return fmt.Errorf("%w: a proxy does not take the login: %w", driver.ErrRefused, err)
	case status.Kind != "Status":
		return notKubernetes(errors.New(resp.Status))
	case code == http.StatusNotFound || code == http.StatusConflict:
		return err
	case a.starting(ctx): // until it has read its roles and tokens, a server refuses everyone
		return fmt.Errorf("the server is not ready: %w", storekit.Cause(err))
	case code == http.StatusUnauthorized:
		return fmt.Errorf("%w: the login is missing, wrong or expired: %w", driver.ErrRefused, err)
	case code == http.StatusForbidden && strings.Contains(status.Message, `"system:anonymous"`):
		return fmt.Errorf("%w: %w; name a token_file to log in with", driver.ErrRefused, err)
	case code == http.StatusForbidden && strings.Contains(status.Message, " cannot "):
		return fmt.Errorf("%w: %w; %s", driver.ErrRefused, err, a.roleToAdd())
	}
	return fmt.Errorf("%w: %w", driver.ErrRefused, err)
}

// starting reports whether the server fails to say that it is ready. A built-in
// role lets everyone ask that, once the server has read it.
func (a *api) starting(ctx context.Context) bool {
	resp, err := a.send(ctx, http.MethodGet, "/readyz", nil)
	if err != nil {
		return true
	}
	_ = resp.Body.Close()
	return resp.StatusCode >= 500 || resp.StatusCode == http.StatusForbidden
}

func (a *api) roleToAdd() string {
	return fmt.Sprintf("add this Role and bind it to the account: kubectl create role baton --namespace=%s --resource=leases.coordination.k8s.io --verb=%s",
		a.namespace, strings.Join(verbs, ","))
}
