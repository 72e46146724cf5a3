package kinds

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// These start a stand-in that turns every client away in a store's own words, and return its address.

func fullRedis(t testing.TB, _ *testserver.Store) string {
	return sayAndHangUp(t, false, "-ERR max number of clients reached\r\n")
}

func fullPostgres(t testing.TB, _ *testserver.Store) string {
	const fields = "SFATAL\x00VFATAL\x00C53300\x00Msorry, too many clients already\x00\x00"
	return sayAndHangUp(t, true, string(binary.BigEndian.AppendUint32([]byte("E"), uint32(4+len(fields))))+fields)
}

func fullMySQL(t testing.TB, _ *testserver.Store) string {
	const packet = "\xff\x10\x04Too many connections" // error 1040
	return sayAndHangUp(t, false, string(binary.LittleEndian.AppendUint32(nil, uint32(len(packet))))+packet)
}

func fullZooKeeper(t testing.TB, _ *testserver.Store) string { return sayAndHangUp(t, false, "") }

func throttlingS3(t testing.TB, _ *testserver.Store) string {
	server := answering(t, http.StatusServiceUnavailable, http.Header{"Content-Type": {"application/xml"}},
		"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>")
	server.Start()
	return server.Listener.Addr().String()
}

func throttlingKubernetes(t testing.TB, s *testserver.Store) string {
	cert, err := tls.LoadX509KeyPair(filepath.Join(s.Nodes[0].Dir, "apiserver.crt"), filepath.Join(s.Nodes[0].Dir, "apiserver.key"))
	if err != nil {
		t.Fatal(err)
	}
	server := answering(t, http.StatusTooManyRequests, http.Header{"Retry-After": {"1"}}, "Too many requests, please try again later.\n")
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	server.StartTLS()
	return server.Listener.Addr().String()
}

func throttlingEtcd(t testing.TB, _ *testserver.Store) string {
	server := answering(t, http.StatusOK, http.Header{
		"Content-Type": {"application/grpc"}, "Grpc-Status": {"8"}, "Grpc-Message": {"etcdserver: too many requests"},
	}, "")
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	return server.Listener.Addr().String()
}

// answering ends each connection after its answer, so that the client can reach the real server again.
func answering(t testing.TB, status int, header http.Header, body string) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for name, values := range header {
			w.Header()[name] = values
		}
		w.Header().Set("Connection", "close")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return server
}

func sayAndHangUp(t testing.TB, hearFirst bool, words string) string {
	listener, err := net.Listen("tcp", testserver.Addr(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = conn.Close() }()
				if hearFirst {
					_, _ = conn.Read(make([]byte, 1024))
				}
				_, _ = io.WriteString(conn, words)
				_ = conn.(*net.TCPConn).CloseWrite()
				_, _ = io.Copy(io.Discard, conn) // or a reset could overtake the words
			}()
		}
	}()
	return listener.Addr().String()
}
