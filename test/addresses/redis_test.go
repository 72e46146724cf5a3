package addresses_test

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
)

// secureRedis also serves TLS at an address of its own, and a socket.
func secureRedis(t *testing.T, server testserver.Identity, args ...string) (s *testserver.Store, tlsAddr, socket string) {
	tlsAddr, socket = testserver.Addr(t), filepath.Join(testserver.Dir(t), "redis.sock")
	args = append(args, redisserver.Durable...) // so that it grants at once, whatever the address
	return redisserver.Start(t, append(args, "--unixsocket", socket, "--tls-port", testserver.Port(tlsAddr),
		"--tls-cert-file", server.Cert, "--tls-key-file", server.Key, "--tls-auth-clients", "no")...), tlsAddr, socket
}

func command(t *testing.T, node *testserver.Process, args ...any) {
	t.Helper()
	if err := redisserver.Client(t, node).Do(t.Context(), args...).Err(); err != nil {
		t.Fatal(err)
	}
}

// sentinelOf starts a Sentinel that knows the server as "m".
func sentinelOf(t *testing.T, primary string, args ...string) *testserver.Process {
	t.Helper()
	node := redisserver.Start(t, append([]string{"--sentinel"}, args...)...).Nodes[0]
	command(t, node, "SENTINEL", "MONITOR", "m", "127.0.0.1", testserver.Port(primary), 1)
	return node
}

func TestRedis(t *testing.T) {
	t.Parallel()
	server, other := identities(t)
	s, tlsAddr, socket := secureRedis(t, server)
	command(t, s.Nodes[0], "ACL", "SETUSER", "a", "on", ">ab^cd^", ">12/x+y=", ">x#[y]?z", "~*", "&*", "+@all")
	command(t, s.Nodes[0], "CONFIG", "SET", "requirepass", "k/e+y=")
	fill := placeholders(s.Addrs[0], server, other, "{tls}", tlsAddr, "{tls port}", testserver.Port(tlsAddr), "{socket}", socket)
	usual := fill("redis://a:ab%5Ecd%5E@{addr}/3")

	t.Run("WhatRedisCliAccepts", func(t *testing.T) {
		for _, address := range []string{
			usual, "redis://a:ab^cd^@{addr}/3", "REDIS://a:x#[y]?z@{addr}/3", "redis://a:12/x+y=@{addr}/3",
			"redis://k/e+y=@{addr}/3", "redis://default:k%2Fe+y%3D@{addr}/3",
		} {
			if got := tool(t, "redis-cli", "--no-auth-warning", "-u", fill(address), "CLIENT", "INFO"); !strings.Contains(got, " db=3 ") {
				t.Errorf("redis-cli %q: %s", address, got)
			}
			expectSame(t, fill(address), usual)
		}
	})
	t.Run("WhatFrameworksHandOut", func(t *testing.T) {
		for _, address := range []string{
			"redis://:k/e+y=@{addr}/3?socket_timeout=5&health_check_interval=30&protocol=3",
			"REDIS_URL='" + usual + "'",
			"valkey://{addr}?db=3&username=a&password=ab^cd^",
			"rediss://a:ab^cd^@{tls}/3?ssl_cert_reqs=none",
			"rediss://a:ab^cd^@{tls}/3?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ca}",
			"rediss://a:ab^cd^@localhost:{tls port}/3?ssl_check_hostname=false&ssl_ca_certs={ca}",
			"redis://a:ab^cd^@{tls}/3?ssl=true&skip_verify=true",
		} {
			expectSame(t, fill(address), usual)
		}
	})
	t.Run("Socket", func(t *testing.T) {
		for _, address := range []string{
			"redis+unix://a:ab^cd^@{socket}?db=3", "unix://{socket}?db=3&username=a&password=ab^cd^", "redis+socket://a:ab^cd^@{socket}?virtual_host=3",
		} {
			expectSame(t, fill(address), usual)
		}
	})
	t.Run("ChecksTheCertificate", func(t *testing.T) {
		expectOwnTLSParams(t, fill("redis://a:ab^cd^@{tls}/3?"), usual, server, other)
		for _, params := range []string{"", "ssl_cert_reqs=required", "ssl_cert_reqs=optional&skip_verify=true", "ssl_check_hostname=false&tls_ca={other}"} {
			expectError(t, fill("rediss://a:ab^cd^@{tls}/3?"+params), baton.ErrRefused, "certificate")
		}
	})
	t.Run("SaysWhatIsWrong", func(t *testing.T) {
		expectError(t, usual+"?prefx=a", baton.ErrInvalid, `"prefx"; the nearest known one is prefix`)
		expectError(t, usual+"?ssl_cert_reqs=required", baton.ErrInvalid, "needs TLS")
	})
}

// A lone name is a password to redis-cli. A server that has none takes it all the same.
func TestRedisWithoutAPasswordTakesALoneName(t *testing.T) {
	t.Parallel()
	s := redisserver.Start(t, redisserver.Durable...)
	expectSame(t, "redis://app@"+s.Addrs[0], s.URL())
}

func TestSentinelsOnIPv6(t *testing.T) {
	t.Parallel()
	host, bind := "::1", []string{"--bind", "127.0.0.1", "::1"}
	if listener, err := net.Listen("tcp", "[::1]:0"); err == nil {
		_ = listener.Close()
	} else { // a container without IPv6 still reads the same brackets
		host, bind = "::ffff:127.0.0.1", nil
	}
	s := redisserver.Start(t, redisserver.Durable...)
	var sentinels []string
	for range 2 {
		sentinels = append(sentinels, net.JoinHostPort(host, testserver.Port(sentinelOf(t, s.Addrs[0], bind...).Addr)))
	}
	expectSame(t, "redis+sentinel://"+strings.Join(sentinels, ",")+"/m", s.URL())
}
