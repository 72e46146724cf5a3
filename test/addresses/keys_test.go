package addresses_test

import (
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

func TestAKeyInPlaceOfItsFileIsNotPrinted(t *testing.T) {
	t.Parallel()
	client, _ := identities(t)
	addr := testserver.Addr(t)
	fill := strings.NewReplacer("{addr}", addr, "{port}", testserver.Port(addr), "{cert}", client.Cert, "{key}", "pasted-secret")
	const own = "tls_cert={cert}&tls_key={key}"
	for _, form := range []string{
		"redis://{addr}?" + own,
		"rediss://{addr}?ssl_certfile={cert}&ssl_keyfile={key}",
		"postgres://u@{addr}/d?" + own,
		"postgres://u@{addr}/d?sslmode=require&sslcert={cert}&sslkey={key}",
		"host=127.0.0.1 port={port} sslmode=require sslcert={cert} sslkey={key}",
		"mysql://u@{addr}/d?" + own,
		"mysql://u@{addr}/d?ssl-cert={cert}&ssl-key={key}",
		"etcd://{addr}?" + own,
		"zookeeper://{addr}?" + own,
		"k8s://shop?server=https://{addr}&" + own,
		"s3://bucket?endpoint=https://{addr}&" + own,
	} {
		if err := tryOpen(t.Context(), fill.Replace(form)); !errors.Is(err, fs.ErrNotExist) || strings.Contains(err.Error(), "pasted-secret") {
			t.Errorf("%s: got %v", form, err)
		}
	}
}
