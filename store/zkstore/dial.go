package zkstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/baton/baton/driver"
)

// hangUpTime is how long a server gets to show that it has no room for a connection.
const hangUpTime = time.Second

var errFull = errors.New("the server closes new connections at once, as when this host has reached its maxClientCnxns")

// dial connects to a server. If wary, it first keeps silent for a moment: a full
// server hangs up unasked, while one that wants TLS or has no quorum waits for the client.
func (s *Store) dial(ctx context.Context, address string, timeout time.Duration, wary bool) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", address)
	if wary && err == nil {
		_ = conn.SetReadDeadline(time.Now().Add(hangUpTime))
		if _, err = conn.Read(make([]byte, 1)); isHangUp(err) {
			_ = conn.Close()
		} else {
			err = conn.SetReadDeadline(time.Time{})
		}
	}
	switch {
	case wary && isHangUp(err):
		return nil, errFull
	case err != nil || s.tls == nil:
		return conn, err
	}
	config := s.tls.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address) // it has been dialled
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// explain says why no server took a new session.
func explain(err error) error {
	var untrusted *tls.CertificateVerificationError
	var op *net.OpError
	switch {
	case errors.Is(err, errFull):
		return &driver.NotNow{Err: fmt.Errorf("zookeeper: %w", err)}
	case errors.As(err, &untrusted) || errors.As(err, &op) && op.Op == "remote error":
		return fmt.Errorf("%w: zookeeper: %w", driver.ErrRefused, err)
	}
	return fmt.Errorf("zookeeper: no server gives a session: %w", err)
}
