package addresses_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// securePostgres also serves TLS, and a socket in the folder that it returns. It
// takes the other identity as a client's.
func securePostgres(t *testing.T, server, other testserver.Identity) (s *testserver.Store, socketDir string) {
	socketDir = testserver.Dir(t)
	if os.Geteuid() == 0 { // the server then runs as nobody
		for _, path := range []string{socketDir, filepath.Dir(server.Cert), server.Cert, server.Key, filepath.Dir(other.Cert), other.Cert} {
			if err := os.Chown(path, 65534, 65534); err != nil {
				t.Fatal(err)
			}
		}
	}
	return pgserver.StartWith(t, "unix_socket_directories="+socketDir,
		"ssl=on", "ssl_cert_file="+server.Cert, "ssl_key_file="+server.Key, "ssl_ca_file="+other.Cert), socketDir
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	server, other := identities(t)
	s, socketDir := securePostgres(t, server, other)
	execute(t, s, "CREATE ROLE a SUPERUSER LOGIN PASSWORD 'ab^cd^'", `CREATE ROLE b SUPERUSER LOGIN PASSWORD 'x #[y]?''z'`,
		`CREATE ROLE "c+d" SUPERUSER LOGIN PASSWORD 'a+b'`, "CREATE ROLE e SUPERUSER LOGIN PASSWORD 'a b'")
	passfile := filepath.Join(t.TempDir(), "pgpass")
	if err := os.WriteFile(passfile, []byte("*:*:*:a:ab^cd^\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	const url, keywords = "postgres://a:ab^cd^@{addr}/postgres", "host=127.0.0.1 port={port} user=a password=ab^cd^ dbname=postgres"
	fill := placeholders(s.Addrs[0], server, other, "{socket}", socketDir, "{passfile}", passfile, "{down}", testserver.Addr(t))

	t.Run("WhatPsqlAccepts", func(t *testing.T) {
		for _, address := range []string{
			url, keywords,
			"postgresql://b:x%20#[y]?'z@{addr}/postgres",
			"postgres://a:ab^cd^@{down},{addr}/postgres?target_session_attrs=read-write",
			"postgres://a:ab^cd^@[::ffff:127.0.0.1]:{port},[::ffff:127.0.0.1]:{port}/postgres",
			"postgres://?host=127.0.0.1&port={port}&user=a&password=ab^cd^&dbname=postgres",
			"postgres://{addr}/postgres?user=c+d&password=a+b",
			"postgres://a:ab^cd^@/postgres?host={socket}&port={port}",
			"postgres://a@{addr}/postgres?passfile={passfile}",
			url + "?keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000",
			url + "?options=-c%20statement_timeout%3D9s&fallback_application_name=shop&client_encoding=auto&connect_timeout=30",
			url + "?gssencmode=disable&sslcompression=0&sslsni=0&krbsrvname=postgres&channel_binding=require",
			url + "?ssl=true", url + "?requiressl=1",
			url + "?sslmode=verify-full&sslrootcert={ca}&ssl_min_protocol_version=TLSv1.3",
			url + "?sslmode=require&sslcert={other}&sslkey={other key}",
			`dbname = postgres  user=b password='x #[y]?\'z' host={socket} port={port}`,
			"hostaddr=127.0.0.1 port={port} user=a password=ab^cd^ dbname=postgres",
			keywords + " host=server.test hostaddr=127.0.0.1 sslmode=verify-full sslrootcert={ca} keepalives=1",
		} {
			if got := tool(t, "psql", "-XwAtc", "SELECT 'in'", fill(address)); got != "in" {
				t.Errorf("psql %q: %s", address, got)
			}
			expectSame(t, fill(address), s.URL())
		}
	})
	t.Run("WhatFrameworksHandOut", func(t *testing.T) {
		for _, address := range []string{
			"postgresql+psycopg2://a:ab^cd^@{addr}/postgres",
			"postgresql+asyncpg://a:ab^cd^@{addr}/postgres?ssl=require",
			"postgis://a:ab^cd^@{addr}/postgres?pool=5&encoding=unicode",
			url + "?pgbouncer=true&connection_limit=1&schema=public",
			url + "?sslmode=no-verify",
			url + "?workaround=supabase-pooler.vercel&supa=base-pooler.x&pool_mode=transaction",
			url + "?connection_limit=10&connect_timeout=0&max_idle_connection_lifetime=0&pool_timeout=0&single_use_connections=true",
			url + "?sslmode=require&uselibpqcompat=true&channel_binding=require",
			url + "?max_conns=20&max_idle_conns=4&x-migrations-table=versions&binary_parameters=yes",
			url + "?options=-c+statement_timeout%3D9s",
			"psql '" + url + "?sslmode=require'",
			`DSN="` + keywords + `"`,
			"spring.datasource.url=jdbc:postgresql://{addr}/postgres?user=e&password=a+b",
			"jdbc:postgresql://{addr}/postgres?user=a&password=ab^cd^&currentSchema=public&ApplicationName=shop&ssl=true&sslrootcert={ca}",
			keywords + " sslmode=disable TimeZone=UTC poll=50ms",
		} {
			expectSame(t, fill(address), s.URL())
		}
	})
	t.Run("ChecksTheCertificate", func(t *testing.T) {
		expectOwnTLSParams(t, fill(url+"?"), s.URL(), server, other)
		expectSame(t, fill(keywords+" tls_ca={ca} tls_cert={other} tls_key={other key} sslcertmode=require"), s.URL())
		for _, address := range []string{
			url + "?tls=true", url + "?sslaccept=strict", url + "?sslmode=prefer&tls_ca={other}", url + "?sslmode=require&sslrootcert={other}",
			"jdbc:postgresql://{addr}/postgres?user=a&password=ab^cd^&ssl=true",
			keywords + " host=other.test hostaddr=127.0.0.1 sslmode=verify-full sslrootcert={ca}",
		} {
			expectError(t, fill(address), baton.ErrRefused, "certificate")
		}
	})
	t.Run("SaysWhatIsWrong", func(t *testing.T) {
		for address, text := range map[string]string{
			url + "?sslmod=require":               `"sslmod"; the nearest known one is sslmode`,
			keywords + " conect_timeout=3":        "the nearest known one is connect_timeout",
			url + "?sslmode=disable&tls_ca={ca}":  "contradicts",
			url + "?sslcrl=list.pem":              "sslcrl",
			url + "?gssencmode=require":           "GSSAPI",
			url + "?pgbouncer=true?sslmode=allow": "name=value&name=value",
		} {
			expectError(t, fill(address), baton.ErrInvalid, text)
		}
	})
}

func TestPostgresWithoutTLSIsRefusedToAllWhoAskForIt(t *testing.T) {
	t.Parallel()
	s := pgserver.Start(t)
	url := "postgres://baton:secret@" + s.Addrs[0] + "/postgres?"
	expectSame(t, url, s.URL())
	for _, params := range []string{
		"sslmode=require", "SSLMode=Require", "ssl-mode=require", "sslmode=no-verify", "ssl=true", "ssl=1", "ssl=require", "requiressl=1",
		"sslmode=prefer&ssl=true", "sslaccept=strict", "tls=true", "tls_server_name=server.test",
		"requiressl=1&application_name=verify-orders",
	} {
		if err := tryOpen(t.Context(), url+params); err == nil || errors.Is(err, baton.ErrInvalid) {
			t.Errorf("%s: got %v, want a failure to connect", params, err)
		}
	}
}
