package sessions_test

import (
	"errors"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

// tlsServers start a server that also serves TLS at addr, to one client only.
var tlsServers = map[string]func(t *testing.T, addr string, server, client testserver.Identity) *testserver.Store{
	"zookeeper": func(t *testing.T, addr string, server, client testserver.Identity) *testserver.Store {
		return zkserver.StartWith(t, "secureClientPortAddress=127.0.0.1", "secureClientPort="+testserver.Port(addr),
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"ssl.keyStore.location="+server.Both, "ssl.trustStore.location="+client.Cert)
	},
	"etcd": func(t *testing.T, addr string, server, client testserver.Identity) *testserver.Store {
		return etcdserver.StartWith(t, "https://"+addr, "--cert-file="+server.Cert, "--key-file="+server.Key,
			"--client-cert-auth", "--trusted-ca-file="+client.Cert)
	},
}

func TestTLSWithAClientCertificate(t *testing.T) {
	for scheme, start := range tlsServers {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			addr, server, client := testserver.Addr(t), testserver.NewIdentity(t, "server.test"), testserver.NewIdentity(t, "client.test")
			store := start(t, addr, server, client)
			url := scheme + "://" + addr + "/baton?"
			trust, login := "&tls_ca="+server.Cert, "&tls_cert="+client.Cert+"&tls_key="+client.Key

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
