package address

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

var (
	// TLSFileParams say whom to trust and who the client is, alike on every store.
	TLSFileParams = []string{"tls_ca", "tls_cert", "tls_key", "tls_server_name"}
	// TLSParams are all that [Params.TLS] reads.
	TLSParams = append([]string{"tls"}, TLSFileParams...)
)

// AsksForTLS reports whether any tls_ parameter is given.
func (p Params) AsksForTLS() bool { return slices.ContainsFunc(TLSFileParams, p.Has) }

// TLS returns settings that check the server's certificate and name, or nil for
// no TLS. It is on with tls=true, with any tls_ parameter, or if the rest of the
// address has asked for it.
func (p Params) TLS(asked bool) (*tls.Config, error) {
	asked = asked || p.AsksForTLS()
	on, err := p.Bool("tls", asked)
	switch {
	case err != nil:
		return nil, err
	case !on && asked:
		return nil, fmt.Errorf("tls=%s contradicts the rest of the URL", p["tls"])
	case !on:
		return nil, nil
	case (p["tls_cert"] == "") != (p["tls_key"] == ""):
		return nil, errors.New("parameters tls_cert and tls_key go together")
	}
	config := &tls.Config{ServerName: p["tls_server_name"], MinVersion: tls.VersionTLS12}
	if file, ok := p["tls_ca"]; ok {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("tls_ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls_ca: no PEM certificate in %q", file)
		}
	}
	if p["tls_cert"] != "" {
		cert, err := tls.LoadX509KeyPair(p["tls_cert"], p["tls_key"])
		if err != nil {
			return nil, fmt.Errorf("tls_cert and tls_key: %w", WithoutPath(err))
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}

// WithoutPath is for the failure to read a secret's file: the secret itself may
// have been given in place of the path.
func WithoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// AcceptAnyName makes the settings check who signed the server's certificate,
// but not the name in it.
func AcceptAnyName(config *tls.Config) {
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates // crypto/tls refuses a server with none
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, cert := range chain[1:] {
			options.Intermediates.AddCert(cert)
		}
		if _, err := chain[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return nil
	}
}
