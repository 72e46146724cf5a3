package clusterurl_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testserver"
)

// An identity is the files of a certificate that signs itself.
type identity struct{ cert, key, both string }

func newIdentity(t *testing.T, name string) identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	dir := t.TempDir()
	id := identity{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), filepath.Join(dir, "both.pem")}
	if err := errors.Join(certErr, keyErr, os.WriteFile(id.cert, certPEM, 0o600), os.WriteFile(id.key, keyPEM, 0o600),
		os.WriteFile(id.both, append(keyPEM, certPEM...), 0o600)); err != nil {
		t.Fatal(err)
	}
	return id
}

// tlsServers start a server that also serves TLS at addr, to one client only.
var tlsServers = map[string]func(t *testing.T, addr string, server, client identity) *testserver.Store{
	"zookeeper": func(t *testing.T, addr string, server, client identity) *testserver.Store {
		return testserver.ZooKeeperWith(t, "secureClientPortAddress=127.0.0.1", "secureClientPort="+testserver.Port(addr),
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"ssl.keyStore.location="+server.both, "ssl.trustStore.location="+client.cert)
	},
	"etcd": func(t *testing.T, addr string, server, client identity) *testserver.Store {
		return testserver.EtcdWith(t, "https://"+addr, "--cert-file="+server.cert, "--key-file="+server.key,
			"--client-cert-auth", "--trusted-ca-file="+client.cert)
	},
}

func TestTLSWithAClientCertificate(t *testing.T) {
	for scheme, start := range tlsServers {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			addr, server, client := testserver.Addr(t), newIdentity(t, "server.test"), newIdentity(t, "client.test")
			store := start(t, addr, server, client)
			url := scheme + "://" + addr + "/baton?"
			trust, login := "&tls_ca="+server.cert, "&tls_cert="+client.cert+"&tls_key="+client.key

			var locker *baton.Locker
			testserver.Eventually(t, "the TLS port serves", func() bool { // it opens after the plain one
				var err error
				if locker, err = baton.Open(t.Context(), url+trust+login); errors.Is(err, driver.ErrRefused) {
					t.Fatal(err)
				}
				return err == nil
			})
			defer func() { _ = locker.Close() }()
			if _, err := locker.Lock(t.Context(), "job", baton.Wait(time.Minute)); err != nil {
				t.Fatal(err)
			}
			for _, same := range []string{store.URL(), url + trust + login + "&tls_server_name=server.test"} {
				rival, err := baton.Open(t.Context(), same)
				if err != nil {
					t.Fatal(err)
				}
				if _, err := rival.TryLock(t.Context(), "job"); !errors.Is(err, baton.ErrBusy) {
					t.Errorf("TryLock at %s gave %v", same, err)
				}
				_ = rival.Close()
			}

			for what, params := range map[string]string{
				"an unknown authority":  login,
				"another server's name": trust + login + "&tls_server_name=other.test",
			} {
				if _, err := baton.Open(t.Context(), url+params); !errors.Is(err, driver.ErrRefused) {
					t.Errorf("%s gave %v", what, err)
				}
			}
			// A server may just hang up on these, which looks like an outage.
			for what, params := range map[string]string{"no client certificate": trust, "no TLS": "tls=false"} {
				_, err := baton.Open(t.Context(), url+params)
				if !errors.Is(err, driver.ErrRefused) && !errors.Is(err, baton.ErrUnavailable) {
					t.Errorf("%s gave %v", what, err)
				}
				t.Logf("%s: %v", what, err)
			}
		})
	}
}
