package mysqlurl

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/baton/baton/internal/rawurl"
	"github.com/baton/baton/internal/storekit/address"
)

// A level is how much an address asks of TLS.
type level int

const (
	off       level = iota
	preferred       // if the server has it
	encrypted       // with any certificate
	signed          // with a certificate from a trusted authority
	verified        // which also has the server's name
)

// levels has what each value of other clients' parameters asks for.
var levels = map[string]map[string]level{
	"tls": {"false": off, "0": off, "preferred": preferred, "skip-verify": encrypted, "true": verified, "1": verified},
	"ssl-mode": {
		"disabled": off, "preferred": preferred, "required": encrypted, "verify_ca": signed, "verify_identity": verified,
		"disable": off, "prefer": preferred, "require": encrypted, "trust": encrypted, "verify-ca": signed, "verify-full": verified,
	},
	"ssl": {
		"false": off, "0": off, "true": verified, "1": verified, "": verified,
		`{"rejectunauthorized":false}`: encrypted, `{"rejectunauthorized":true}`: verified,
	},
	"sslaccept":               {"accept_invalid_certs": encrypted, "strict": verified},
	"useSSL":                  {"false": off, "true": encrypted},
	"requireSSL":              {"false": off, "true": encrypted},
	"verifyServerCertificate": {"false": off, "true": signed},
	"trustServerCertificate":  {"false": off, "true": off},
	"ssl-verify-server-cert":  {"false": off, "0": off, "true": verified, "1": verified, "": verified},
}

// switches are the parameters that can turn TLS off.
var switches = []string{"tls", "ssl", "ssl-mode", "useSSL"}

// files has baton's names for other clients' parameters.
var files = map[string]string{"ssl-ca": "tls_ca", "ssl-cert": "tls_cert", "ssl-key": "tls_key"}

var tlsParams = slices.Concat(slices.Sorted(maps.Keys(levels)), slices.Sorted(maps.Keys(files)))

// applyTLS sets the strongest level that any parameter asks for.
func applyTLS(params address.Params, split rawurl.Text, config *mysql.Config) error {
	own := maps.Clone(params)
	if _, builtIn := levels["tls"][strings.ToLower(params["tls"])]; !builtIn && params["tls"] != "" {
		// The program has registered settings of this name with the driver, which
		// must be all that the address says of TLS.
		if delete(own, "tls"); own.AsksForTLS() || slices.ContainsFunc(tlsParams, own.Has) {
			return fmt.Errorf("tls=%q goes with no other TLS parameter", params["tls"])
		}
		config.TLSConfig = params["tls"]
		return nil
	}
	want, err := levelOf(params, split)
	if err != nil || want == off {
		return err
	}
	for name, batons := range files {
		if params.Has(name) && !own.Has(batons) {
			own[batons] = params[name]
		}
	}
	if value := strings.ToLower(own["tls"]); value == "" || levels["tls"][value] != off {
		delete(own, "tls")
	}
	if config.TLS, err = own.TLS(true); err != nil {
		return err
	}
	config.AllowFallbackToPlaintext, config.TLS.InsecureSkipVerify = want == preferred, want < signed
	if want == signed {
		address.AcceptAnyName(config.TLS)
	}
	return nil
}

func levelOf(params address.Params, split rawurl.Text) (want level, err error) {
	stated := false
	for _, name := range slices.Sorted(maps.Keys(levels)) {
		value := strings.ToLower(strings.ReplaceAll(params[name], " ", ""))
		if !params.Has(name) || name == "tls" && value == "" {
			continue
		}
		asked, ok := levels[name][value]
		if !ok {
			return off, fmt.Errorf("parameter %s is %q; use one of %q", name, params[name], slices.Sorted(maps.Keys(levels[name])))
		}
		// MariaDB's JDBC driver checks the certificate unless it is told to trust it.
		if name == "useSSL" && asked > off && split.Scheme == "mariadb" && !strings.EqualFold(params["trustServerCertificate"], "true") {
			asked = verified
		}
		want, stated = max(want, asked), stated || slices.Contains(switches, name)
	}
	switch {
	case params.AsksForTLS(), want == off && (params.Has("ssl-ca") || params.Has("ssl-cert") || params.Has("ssl-key")):
		return verified, nil
	case params.Has("ssl-ca"):
		return max(want, signed), nil
	case split.JDBC && split.Scheme == "mysql" && !stated:
		return preferred, nil
	}
	return want, nil
}
