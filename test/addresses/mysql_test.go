package addresses_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/mysqlserver"
)

func TestMySQL(t *testing.T) {
	t.Parallel()
	server, other := identities(t)
	s := mysqlserver.StartWith(t, "--ssl-cert="+server.Cert, "--ssl-key="+server.Key, "--ssl-ca="+other.Cert)
	execute(t, s, "CREATE USER a IDENTIFIED BY 'ab^cd^' REQUIRE SSL", "CREATE USER b IDENTIFIED BY '/x@y?z=%'",
		"CREATE USER c IDENTIFIED BY 'secret' REQUIRE X509", "GRANT ALL ON baton.* TO a, b, c")
	fill := placeholders(s.Addrs[0], server, other, "{socket}", filepath.Join(s.Nodes[0].Dir, "socket"))
	const url = "mysql://a:ab^cd^@{addr}/baton?" // a cannot log in without TLS

	// The client takes no URL, so each of its options becomes a parameter.
	t.Run("AgreesWithMariadb", func(t *testing.T) {
		for options, connects := range map[string]bool{
			"user=baton&password=secret":                                              true,
			"user=baton&password=wrong":                                               false,
			"user=baton&password=secret&socket={socket}&connect-timeout=30":           true,
			"user=a&password=ab^cd^&ssl=1&ssl-ca={ca}":                                true,
			"user=a&password=ab^cd^&ssl&ssl-ca={ca}":                                  true,
			"user=a&password=ab^cd^&ssl=0":                                            false,
			"user=a&password=ab^cd^&ssl-ca={ca}":                                      true,
			"user=a&password=ab^cd^&ssl-ca={other}&ssl-verify-server-cert":            false,
			"user=a&password=ab^cd^&ssl-verify-server-cert=1":                         false,
			"user=c&password=secret&ssl-ca={ca}":                                      false,
			"user=c&password=secret&ssl-ca={ca}&ssl-cert={other}&ssl-key={other key}": true,
		} {
			args := []string{"--no-defaults", "--skip-column-names", "--execute=SELECT 'in'"}
			if !strings.Contains(options, "socket") {
				args = append(args, "--host=127.0.0.1", fill("--port={port}"))
			}
			for option := range strings.SplitSeq(fill(options), "&") {
				args = append(args, "--"+option)
			}
			if got := tool(t, "mariadb", args...); (got == "in") != connects {
				t.Errorf("mariadb %s: %s", options, got)
			}
			if address := fill("mariadb://{addr}/baton?" + options); connects {
				expectSame(t, address, s.URL())
			} else {
				expectError(t, address, baton.ErrRefused, "")
			}
		}
	})
	t.Run("WhatFrameworksHandOut", func(t *testing.T) {
		for _, address := range []string{
			"mysql://baton:secret@tcp({addr})/baton",
			"mysql://b:%2Fx%40y%3Fz%3D%25@tcp({addr})/baton?parseTime=true&loc=Europe/Paris",
			"b:/x@y?z=%@tcp({addr})/baton?charset=utf8mb4,utf8",
			"baton:secret@unix({socket})/baton",
			"mysql+pymysql://baton:secret@{addr}/baton?charset=utf8mb4",
			"DSN=baton:secret@tcp({addr})/baton",
			`DATABASE_URL="mysql://baton:secret@{addr}/baton?max_idle_connection_lifetime=0&x-migrations-table=versions"`,
			"mysql2://baton:secret@{addr}/baton?pool=5&reconnect=true",
			"jdbc:mysql://{addr}/baton?user=a&password=ab^cd^&serverTimezone=UTC&useUnicode=true",
			"jdbc:mysql://{addr}/baton?user=a&password=ab^cd^&verifyServerCertificate=false",
			url + "ssl-mode=REQUIRED", url + "sslMode=PREFERRED", url + "useSSL=true", url + "tls=skip-verify",
			url + "sslaccept=accept_invalid_certs&connection_limit=1",
			url + `ssl={"rejectUnauthorized":false}`,
			"mysql://a:ab^cd^@localhost:{port}/baton?ssl-mode=VERIFY_CA&ssl-ca={ca}",
		} {
			expectSame(t, fill(address), s.URL())
		}
	})
	t.Run("ChecksTheCertificate", func(t *testing.T) {
		expectOwnTLSParams(t, fill(url), s.URL(), server, other)
		expectSame(t, fill("mysql://c:secret@{addr}/baton?tls_ca={ca}&tls_cert={other}&tls_key={other key}"), s.URL())
		for _, address := range []string{
			url + "tls=true", url + "ssl=true", url + "ssl-mode=VERIFY_CA", url + "ssl-mode=REQUIRED&ssl-ca={other}", url + "sslaccept=strict",
			url + "useSSL=true&verifyServerCertificate=true", url + "tls=skip-verify&tls_ca={other}",
			"mysql://a:ab^cd^@localhost:{port}/baton?ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}",
		} {
			expectError(t, fill(address), baton.ErrRefused, "certificate")
		}
	})
	t.Run("SaysWhatIsWrong", func(t *testing.T) {
		for params, text := range map[string]string{
			"ssl-mod=REQUIRED":            `"ssl-mod"; the nearest known one is ssl-mode`,
			"ssl-mode=always":             "verify_identity",
			"ssl-mode=REQUIRED&tls=false": "contradicts",
			"user=a#b&tls=true":           "%23",
		} {
			expectError(t, fill(url+params), baton.ErrInvalid, text)
		}
	})
}

func TestMySQLWithoutTLSIsRefusedToAllWhoAskForIt(t *testing.T) {
	t.Parallel()
	s := mysqlserver.StartWith(t, "--skip-ssl")
	expectSame(t, s.URL()+"?ssl-mode=PREFERRED", s.URL())
	for _, params := range []string{
		"ssl-mode=REQUIRED", "sslmode=require", "ssl=true", "useSSL=true", "requireSSL=true", "sslaccept=accept_invalid_certs",
		"tls=skip-verify", "tls=preferred&ssl-mode=REQUIRED", "tls_server_name=server.test",
	} {
		expectError(t, s.URL()+"?"+params, baton.ErrRefused, "TLS")
	}
}
