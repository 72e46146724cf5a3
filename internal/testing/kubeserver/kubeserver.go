// Package kubeserver starts a Kubernetes API server, with RBAC and an etcd of
// its own, for tests.
package kubeserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// Namespace is where the URL of a Server leads.
const Namespace = "shop"

const adminToken = "admin-secret"

// A Server has the API server as its first node, and etcd as its second. Its URL
// logs in as the service account "baton", which has the example's Role.
type Server struct {
	*testserver.Store
	Authority string // the file of the server's certificate
	TokenFile string
	Person    testserver.Identity // a client certificate with the same Role
}

// Start is New for a test that needs only the store.
func Start(t testing.TB) *testserver.Store { return New(t).Store }

// New starts the servers and sets the namespace up.
func New(t testing.TB) *Server {
	t.Helper()
	program := testserver.CondaProgram(t, "kubernetes-server", "kube-apiserver")
	etcd := etcdserver.Start(t).Nodes[0]
	p := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t)}
	key := p.WriteFile(t, "accounts.key", newKey(t))
	person := testserver.NewIdentity(t, "person")
	p.Args = []string{
		program, "--etcd-servers=http://" + etcd.Addr, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--secure-port=" + testserver.Port(p.Addr), "--endpoint-reconciler-type=none", "--cert-dir=" + p.Dir,
		"--token-auth-file=" + p.WriteFile(t, "tokens.csv", adminToken+",admin,1,system:masters\n"),
		"--client-ca-file=" + person.Cert, "--authorization-mode=RBAC", "--service-cluster-ip-range=127.0.1.0/24",
		"--service-account-issuer=https://127.0.0.1", "--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
	}
	s := &Server{Person: person, Authority: filepath.Join(p.Dir, "apiserver.crt"), TokenFile: filepath.Join(p.Dir, "token")}
	s.Store = &testserver.Store{
		Nodes: []*testserver.Process{p, etcd}, Addrs: []string{p.Addr}, ClockStep: time.Second,
		URLFor: func(addrs []string) string {
			return "k8s://" + Namespace + "?server=https://" + addrs[0] + "&token_file=" + s.TokenFile + "&tls_ca=" + s.Authority
		},
		Size: func(t testing.TB) int { return strings.Count(s.Leases(t), `{\"i\":`) },
	}
	p.Ready = func() error {
		_, err := s.request(http.MethodGet, "/readyz", "")
		return err
	}
	testserver.Start(t, p)
	s.Do(t, http.MethodPost, "/api/v1/namespaces", "metadata: {name: "+Namespace+"}")
	s.Do(t, http.MethodPost, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+Namespace+"/rolebindings",
		"{metadata: {name: person}, roleRef: {kind: Role, name: baton}, subjects: [{kind: User, name: person}]}")
	s.Apply(t, "role.yaml")
	p.WriteFile(t, "token", s.Token(t, "baton"))
	testserver.Eventually(t, "the Role is in force", func() bool {
		return strings.Contains(s.Do(t, http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", `spec: {
			user: "system:serviceaccount:`+Namespace+`:baton",
			resourceAttributes: {namespace: `+Namespace+`, group: coordination.k8s.io, resource: leases, verb: get}}`), `"allowed":true`)
	})
	return s
}

// Leases returns the namespace's Leases as JSON.
func (s *Server) Leases(t testing.TB) string {
	return s.Do(t, http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/"+Namespace+"/leases", "")
}

// Apply creates the objects of a file in examples/kubernetes. The server
// refuses unknown fields.
func (s *Server) Apply(t testing.TB, file string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testserver.Root(), "examples", "kubernetes", file))
	if err != nil {
		t.Fatal(err)
	}
	for object := range strings.SplitSeq(string(text), "\n---\n") {
		field := func(name string) string {
			return regexp.MustCompile(`(?m)^` + name + `: (.*)`).FindStringSubmatch(object)[1]
		}
		group := "/apis/" + field("apiVersion")
		if field("apiVersion") == "v1" {
			group = "/api/v1"
		}
		s.Do(t, http.MethodPost, group+"/namespaces/"+Namespace+"/"+strings.ToLower(field("kind"))+"s?fieldValidation=Strict", object)
	}
}

// Token returns a new token of a service account.
func (s *Server) Token(t testing.TB, account string) string {
	t.Helper()
	var reply struct{ Status struct{ Token string } }
	text := s.Do(t, http.MethodPost, "/api/v1/namespaces/"+Namespace+"/serviceaccounts/"+account+"/token", "spec: {expirationSeconds: 86400}")
	if err := json.Unmarshal([]byte(text), &reply); err != nil {
		t.Fatal(err)
	}
	return reply.Status.Token
}

// Do sends YAML with all rights, and returns the answer.
func (s *Server) Do(t testing.TB, method, path, body string) string {
	t.Helper()
	reply, err := s.request(method, path, body)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

func (s *Server) request(method, path, body string) (string, error) {
	cert, err := os.ReadFile(s.Authority)
	if err != nil {
		return "", err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	req, err := http.NewRequest(method, "https://"+s.Addrs[0]+path, strings.NewReader(strings.ReplaceAll(body, "\t", " ")))
	if err != nil {
		return "", err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + adminToken}, "Content-Type": {"application/yaml"}}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	reply, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= 300 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	}
	return string(reply), err
}

func newKey(t testing.TB) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}
