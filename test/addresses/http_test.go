package addresses_test

import (
	"crypto/tls"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/internal/testing/s3server"
)

func TestS3BehindAPrivateAuthority(t *testing.T) {
	t.Parallel()
	s := s3server.Start(t)
	server, other := identities(t)
	cert, err := tls.LoadX509KeyPair(server.Cert, server.Key)
	if err != nil {
		t.Fatal(err)
	}
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Addrs[0]}))
	front.TLS, front.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{cert}}, log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()

	expectOwnTLSParams(t, "s3://"+s3server.Bucket+"/baton?endpoint="+front.URL+"&", s.URL(), server, other)
	expectError(t, s.URL()+"&tls_ca="+server.Cert, baton.ErrInvalid, "https")
	expectError(t, s.URL()+"&regoin=eu-west-1", baton.ErrInvalid, "the nearest known one is region")
}

func TestKubernetesChecksTheServersName(t *testing.T) {
	t.Parallel()
	s := kubeserver.New(t)
	expectSame(t, s.URL()+"&tls_server_name=kubernetes.default", s.URL())
	expectError(t, s.URL()+"&tls_server_name=other.test", baton.ErrRefused, "certificate")
}

func TestAPartOfAParametersNameLeadsToIt(t *testing.T) {
	t.Parallel()
	expectError(t, "k8s://shop?token=x", baton.ErrInvalid, "the nearest known one is token_file")
}
