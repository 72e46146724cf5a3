package kubestore

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/baton/baton/internal/storekit/address"
)

// maxKubeconfig is room for thousands of clusters.
const maxKubeconfig = 16 << 20

// A kubeconfig is one file of kubectl's, or several that were merged.
type kubeconfig struct {
	Current                   string `yaml:"current-context"`
	Contexts, Clusters, Users []section
}

// A section is a context, a cluster or a user.
type section struct {
	Name    string
	Context struct{ Cluster, User, Namespace string }
	Cluster cluster
	User    user

	dir string // of its file, which its paths start from
}

type cluster struct {
	Server        string `json:"server"`
	ServerName    string `json:"tls-server-name,omitempty"            yaml:"tls-server-name"`
	Insecure      bool   `json:"insecure-skip-tls-verify,omitempty"   yaml:"insecure-skip-tls-verify"`
	Proxy         string `json:"proxy-url,omitempty"                  yaml:"proxy-url"`
	Authority     string `json:"certificate-authority-data,omitempty" yaml:"certificate-authority-data"`
	AuthorityFile string `json:"-"                                    yaml:"certificate-authority"`
}

type user struct {
	Token     string
	TokenFile string `yaml:"tokenFile"`
	Cert      string `yaml:"client-certificate-data"`
	CertFile  string `yaml:"client-certificate"`
	Key       string `yaml:"client-key-data"`
	KeyFile   string `yaml:"client-key"`
	Exec      *execConfig

	// baton lacks these logins.
	AuthProvider *struct{} `yaml:"auth-provider"`
	Username, As string
}

// findKubeconfig reads the named file, else those of $KUBECONFIG, else the one in the
// home folder. Where files disagree, the first wins.
func findKubeconfig(named string) (*kubeconfig, error) {
	files := filepath.SplitList(os.Getenv("KUBECONFIG"))
	if named != "" {
		files = []string{named}
	} else if home, err := os.UserHomeDir(); len(files) == 0 && err == nil {
		files = []string{filepath.Join(home, ".kube", "config")}
	}
	merged, found := new(kubeconfig), false
	for _, file := range files {
		switch err := merged.add(file); {
		case err == nil:
			found = true
		case named != "" || !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	if !found {
		return nil, errors.New("this is no pod, and there is no kubeconfig in $KUBECONFIG or ~/.kube/config; " +
			"add ?kubeconfig=FILE, or ?server=https://host:6443 with token_file and tls_ca")
	}
	return merged, nil
}

func (k *kubeconfig) add(path string) error {
	file, err := os.Open(path)
	if err != nil { // a variable may have the file's text in place of its path
		return fmt.Errorf("the kubeconfig cannot be read: %w", address.WithoutPath(err))
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxKubeconfig+1))
	if err != nil {
		return fmt.Errorf("the kubeconfig cannot be read: %w", err)
	} else if len(text) > maxKubeconfig {
		return fmt.Errorf("kubeconfig %q has more than %d MiB", path, maxKubeconfig>>20)
	}
	var more kubeconfig
	if err := yaml.Unmarshal(text, &more); err != nil { // which quotes the text
		return fmt.Errorf("kubeconfig %q is broken at %s", path, cmp.Or(regexp.MustCompile(`line \d+`).FindString(err.Error()), "its start"))
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	k.Current = cmp.Or(k.Current, more.Current)
	for all, added := range map[*[]section][]section{&k.Contexts: more.Contexts, &k.Clusters: more.Clusters, &k.Users: more.Users} {
		for _, s := range added {
			s.dir = dir
			*all = append(*all, s)
		}
	}
	return err
}

func pick(kind string, all []section, name string) (section, error) {
	for _, s := range all {
		if s.Name == name {
			return s, nil
		}
	}
	return section{}, fmt.Errorf("the kubeconfig has no %s %q", kind, name)
}

// apply gives a and its transport the settings of a context, or of the current one.
func (k *kubeconfig) apply(name string, a *api, transport *http.Transport) error {
	if name = cmp.Or(name, k.Current); name == "" {
		return fmt.Errorf("the kubeconfig has no current-context; name one of its %d contexts with ?context=NAME", len(k.Contexts))
	}
	chosen, err := pick("context", k.Contexts, name)
	if err != nil {
		return err
	}
	c, err := pick("cluster", k.Clusters, chosen.Context.Cluster)
	if err != nil {
		return err
	}
	a.server, a.namespace = c.Cluster.Server, cmp.Or(a.namespace, chosen.Context.Namespace, "default")
	if err := c.trust(transport); err != nil {
		return fmt.Errorf("the kubeconfig's cluster %q: %w", c.Name, err)
	}
	if chosen.Context.User == "" || strings.HasPrefix(strings.ToLower(a.server), "http:") { // kubectl sends no login there either
		return nil
	}
	u, err := pick("user", k.Users, chosen.Context.User)
	if err != nil {
		return err
	}
	if err := u.logIn(a, transport, c.Cluster); err != nil {
		return fmt.Errorf("the kubeconfig's user %q: %w", u.Name, err)
	}
	return nil
}

func (s *section) trust(transport *http.Transport) error {
	c := &s.Cluster
	transport.TLSClientConfig = &tls.Config{ServerName: c.ServerName, InsecureSkipVerify: c.Insecure, MinVersion: tls.VersionTLS12}
	if c.Proxy != "" {
		proxy, err := url.Parse(c.Proxy)
		if err != nil {
			return errors.New("proxy-url is no URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	authority, err := s.pem("certificate-authority", c.Authority, c.AuthorityFile)
	if authority == nil {
		return err
	}
	c.Authority, transport.TLSClientConfig.RootCAs = base64.StdEncoding.EncodeToString(authority), x509.NewCertPool()
	if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(authority) {
		return errors.New("certificate-authority has no PEM certificate")
	}
	return nil
}

func (s *section) logIn(a *api, transport *http.Transport, to cluster) error {
	const instead = "; baton logs in with a token, a client certificate or an exec plugin"
	u := s.User
	switch {
	case u.AuthProvider != nil:
		return errors.New("auth-provider is not supported" + instead)
	case u.Username != "":
		return errors.New("a username and password are not supported" + instead)
	case u.As != "":
		return errors.New("impersonation with as is not supported" + instead)
	}
	cert, certErr := s.pem("client-certificate", u.Cert, u.CertFile)
	key, keyErr := s.pem("client-key", u.Key, u.KeyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return err
	}
	a.token, a.tokenFile = strings.TrimSpace(u.Token), s.path(u.TokenFile)
	switch {
	case cert != nil || key != nil:
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return fmt.Errorf("client-certificate and client-key: %w", err)
		}
		transport.TLSClientConfig.Certificates = []tls.Certificate{pair}
	case u.Exec != nil && a.token == "" && a.tokenFile == "":
		if filepath.Base(u.Exec.Command) != u.Exec.Command {
			u.Exec.Command = s.path(u.Exec.Command)
		}
		var err error
		a.plugin, err = newPlugin(*u.Exec, to, transport)
		return err
	}
	return nil
}

// pem reads a setting that is given in base64 or as a file. It is nil if there is neither.
func (s *section) pem(setting, data, file string) (pem []byte, err error) {
	if data != "" {
		pem, err = base64.StdEncoding.DecodeString(data)
	} else if file != "" {
		pem, err = os.ReadFile(s.path(file))
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", setting, address.WithoutPath(err))
	}
	return pem, nil
}

func (s *section) path(file string) string {
	if file == "" || filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(s.dir, file)
}
