package proxy

import (
	"context"
	"net"
	"net/http"
	"time"
)

const (
	idleTimeout = 2 * time.Minute
	// abortTimeout is how long requests that a drain has cut off get to store
	// that fact and to unlock.
	abortTimeout = 5 * time.Second
)

// Serve serves p, through the middleware, until draining ends. It then accepts
// no more, and waits for the requests in progress until cutOff ends. Upgraded
// connections are not waited for.
func (p *Proxy) Serve(draining, cutOff context.Context, l *net.TCPListener, middleware func(http.Handler) http.Handler) error {
	server := &http.Server{
		Handler:           limitBodyStalls(middleware(p), p.config.ClientTimeout),
		ReadHeaderTimeout: p.config.ClientTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          p.errorLog(),
		BaseContext:       func(net.Listener) context.Context { return p.running },
	}
	defer func() {
		p.abort()
		_ = server.Close()
		p.pooled.CloseIdleConnections()
	}()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(watchedListener{l, p.config.ClientTimeout}) }()
	select {
	case err := <-failed:
		return err
	case <-draining.Done():
	}

	p.config.Log.Info("draining")
	if server.Shutdown(cutOff) == nil {
		return nil
	}
	p.config.Log.Warn("cutting off the requests that are left")
	p.abort()
	last, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	_ = server.Shutdown(last)
	return nil
}
