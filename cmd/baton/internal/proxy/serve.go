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

// Stages are the steps by which a Proxy stops. Each begins when its context ends,
// and none before the one above it.
type Stages struct {
	Leaving  context.Context // it serves on, but is not ready, and closes each connection after its answer
	Draining context.Context // it accepts no more, ends event streams, and waits for other requests
	CutOff   context.Context // it gives up on those
}

// Serve serves p, through the middleware, until it has gone through the stages.
// Upgraded connections are not waited for. Last, it shuts the Locker down.
func (p *Proxy) Serve(stages Stages, l *net.TCPListener, middleware func(http.Handler) http.Handler) error {
	p.draining = stages.Draining
	handler := middleware(p.watch(p, func() bool { return stages.Leaving.Err() != nil }))
	server := &http.Server{
		Handler:           limitBodyStalls(handler, p.config.ClientTimeout),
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
	case <-stages.Draining.Done():
	}

	p.config.Log.Info("draining")
	if server.Shutdown(stages.CutOff) != nil {
		p.config.Log.Warn("cutting off the requests that are left")
	}
	p.abort()
	last, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	// Only now, since it turns away the requests that have not begun to run.
	if err := p.locker.Shutdown(last); err != nil {
		p.config.Log.Warn("some requests may be left interrupted", "error", err)
	}
	_ = server.Shutdown(last)
	return nil
}
