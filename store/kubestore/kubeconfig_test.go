package kubestore_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/kubestore"
)

// kubeconfig writes one into dir, with a single context.
func kubeconfig(t *testing.T, dir, cluster, user string) string {
	return put(t, filepath.Join(dir, "config"), fmt.Sprintf(`
current-context: work
contexts: [{name: work, context: {cluster: c, user: u, namespace: shop}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {%s}}]`, cluster, user))
}

func clusterOf(t *testing.T, server *kubeserver.Server) string {
	return fmt.Sprintf("server: https://%s, certificate-authority-data: %s", server.Addrs[0], encoded(t, server.Authority))
}

func encoded(t *testing.T, file string) string {
	return base64.StdEncoding.EncodeToString(read(t, file))
}

// withPlugin writes a kubeconfig whose user runs a script beside it.
func withPlugin(t *testing.T, dir, cluster, script string) string {
	locktest.Must(t, os.Chmod(put(t, filepath.Join(dir, "plugin"), "#!/bin/sh\ncd "+dir+"\n"+script), 0o700))
	return kubeconfig(t, dir, cluster, `exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin,
  args: [an argument], env: [{name: REGION, value: north}], provideClusterInfo: true}`)
}

func credential(t *testing.T, dir string, status map[string]any) {
	text, err := json.Marshal(map[string]any{"kind": "ExecCredential", "status": status})
	locktest.Must(t, err)
	put(t, filepath.Join(dir, "credential"), string(text))
}

func kubeconfigLogsIn(t *testing.T, server *kubeserver.Server) {
	locktest.Lock(t, locktest.Open(t, server.URL()), "laptop", baton.TTL(time.Hour))
	dir, id, cluster := t.TempDir(), server.Person, clusterOf(t, server)
	put(t, filepath.Join(dir, "my.crt"), string(read(t, id.Cert)))
	put(t, filepath.Join(dir, "ca.crt"), string(read(t, server.Authority)))
	credential(t, dir, map[string]any{"clientCertificateData": string(read(t, id.Cert)), "clientKeyData": string(read(t, id.Key))})
	for login, write := range map[string]func() string{
		"a token":        func() string { return kubeconfig(t, dir, cluster, "token: "+server.Token(t, "baton")) },
		"a token's file": func() string { return kubeconfig(t, dir, cluster, "tokenFile: "+server.TokenFile) },
		"a certificate": func() string {
			return kubeconfig(t, dir, cluster, "client-certificate-data: "+encoded(t, id.Cert)+", client-key-data: "+encoded(t, id.Key))
		},
		"files beside it": func() string {
			return kubeconfig(t, dir, "server: https://"+server.Addrs[0]+"/, certificate-authority: ca.crt", "client-certificate: my.crt, client-key: "+id.Key)
		},
		"a plugin's certificate": func() string { return withPlugin(t, dir, cluster, "cat credential") },
	} {
		if _, err := locktest.Open(t, "k8s://?kubeconfig="+write()).TryLock(t.Context(), "laptop"); !errors.Is(err, baton.ErrBusy) {
			t.Errorf("with %s: %v", login, err)
		}
	}
}

func pluginsTokenIsReplaced(t *testing.T, server *kubeserver.Server) {
	dir := t.TempDir()
	credential(t, dir, map[string]any{"token": server.Token(t, "baton"), "expirationTimestamp": time.Now().Add(5 * time.Second)})
	config := withPlugin(t, dir, clusterOf(t, server), `echo "$1 $REGION $KUBERNETES_EXEC_INFO" >>runs; cat credential`)
	locker := locktest.Open(t, "k8s://?kubeconfig="+config)
	held := locktest.Lock(t, locker, "plugged")
	runs := func() string { return string(read(t, filepath.Join(dir, "runs"))) }
	if told := runs(); !strings.HasPrefix(told, `an argument north {"apiVersion":"client.authentication.k8s.io/v1"`) || !strings.Contains(told, server.Addrs[0]) {
		t.Errorf("the plugin was told %s", told)
	}

	credential(t, dir, map[string]any{"token": "revoked-secret"})
	testserver.Eventually(t, "the token has expired, and the next is rejected for now", func() bool {
		_, err := locker.Driver().List(t.Context(), driver.Query{Prefix: "plugged", Exact: true})
		return errors.As(err, new(*driver.NotNow)) && !strings.Contains(err.Error(), "secret")
	})
	credential(t, dir, map[string]any{"token": server.Token(t, "baton")})
	testserver.Eventually(t, "a refused token is replaced", func() bool {
		_, err := locker.Holders(t.Context(), "plugged")
		return err == nil
	})
	before := runs()
	time.Sleep(1500 * time.Millisecond)
	if locktest.Unlock(t, held); runs() != before {
		t.Error("the plugin ran again, though its token was good")
	}
}

// noPod keeps a test from the kubeconfig of whoever runs it.
func noPod(t *testing.T) (home string) {
	home = t.TempDir()
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBECONFIG", "")
	t.Setenv("HOME", home)
	*kubestore.AccountDir = t.TempDir()
	return home
}

func TestTheKubeconfigIsFoundAsKubectlFindsIt(t *testing.T) {
	requests := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- strings.Split(r.URL.Path, "/")[5] + " " + r.Header.Get("Authorization")
		http.Error(w, `{"kind":"Status"}`, http.StatusNotFound)
	}))
	defer server.Close()
	expect := func(url, want string) {
		t.Helper()
		locktest.Must(t, locktest.Open(t, url).Close())
		if got := <-requests; got != want {
			t.Errorf("%s: the server saw %q, want %q", url, got, want)
		}
	}
	cluster, home := "insecure-skip-tls-verify: true, server: "+server.URL, filepath.Join(noPod(t), ".kube")
	locktest.Must(t, os.Mkdir(home, 0o700))
	usual := kubeconfig(t, home, cluster, "token: home")
	expect("k8s://", "shop Bearer home")
	expect("k8s://depot", "depot Bearer home")

	first := put(t, filepath.Join(t.TempDir(), "first"), `{"current-context": "play", "users": [{"name": "u", "user": {"token": "first"}}],
		"contexts": [{"name": "play", "context": {"cluster": "c", "user": "u"}}, {"name": "nobody", "context": {"cluster": "c"}}]}`)
	t.Setenv("KUBECONFIG", strings.Join([]string{first + ".missing", "", first, usual}, string(filepath.ListSeparator)))
	expect("k8s://", "default Bearer first")
	expect("k8s://?context=work", "shop Bearer first")
	expect("k8s://?kubeconfig="+usual, "shop Bearer home")

	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	t.Setenv("KUBERNETES_SERVICE_PORT", "1")
	put(t, filepath.Join(*kubestore.AccountDir, "token"), "the pod's")
	put(t, filepath.Join(*kubestore.AccountDir, "namespace"), "pods")
	expect("k8s://?context=nobody", "default ")
}

func TestABadKubeconfigNamesItsCause(t *testing.T) {
	noPod(t)
	cluster := "server: https://" + testserver.Addr(t)
	file := func(text string) string { return put(t, filepath.Join(t.TempDir(), "config"), text) }
	user := func(text string) string { return kubeconfig(t, t.TempDir(), cluster, text) }
	plugin := func(script string) string { return withPlugin(t, t.TempDir(), cluster, script) }
	for cause, query := range map[string]string{
		"cannot be read: no such file":           "token:secret",
		"broken at line 2":                       file("users:\n- user: secret"),
		"broken at its start":                    file("a: 'secret"),
		"more than 16 MiB":                       "/dev/zero",
		"no current-context":                     file(""),
		`no context "play"`:                      user("") + "&context=play",
		`no cluster "c"`:                         file("{current-context: a, contexts: [{name: a, context: {cluster: c}}]}"),
		"either a kubeconfig":                    user("") + "&token_file=/token",
		"auth-provider is not":                   user("auth-provider: {name: oidc, config: {id-token: secret}}"),
		"password are not":                       user("username: me, password: secret"),
		"impersonation":                          user("token: secret, as: admin"),
		"client-key cannot be read":              user("client-key: secret"),
		"client-certificate and client-key":      user("client-key-data: c2VjcmV0"),
		"needs a terminal":                       user("exec: {command: login, interactiveMode: Always}"),
		`plugin "no-such-program" was not found`: user("exec: {command: no-such-program, args: [secret]}"),
		"failed (exit status 3)":                 plugin("echo secret; echo secret >&2; exit 3"),
		"printed no ExecCredential":              plugin("echo secret"),
		"did not end within 8s":                  plugin("sleep 60"),
	} {
		_, err := baton.Open(t.Context(), "k8s://?kubeconfig="+query)
		if !errors.Is(err, baton.ErrInvalid) && !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}
