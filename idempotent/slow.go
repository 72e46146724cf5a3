package idempotent

import (
	"io"
	"net/http"
	"os"
	"time"

	"github.com/baton/baton/internal/httpguard"
)

// Under MaxInFlight a slow client keeps others out, so a body has a time limit as a
// whole: the time for a small one, and timePerByte on top of that.
const timePerByte = time.Second / (8 << 10)

// A cutOff fails a connection's reads or writes when its time is up. It sets no
// deadline sooner, since that would replace the server's own.
type cutOff struct {
	timer *time.Timer
	done  chan struct{}
}

func cutOffAfter(d time.Duration, setDeadline func(time.Time) error) cutOff {
	done := make(chan struct{})
	return cutOff{done: done, timer: time.AfterFunc(d, func() {
		defer close(done)
		_ = setDeadline(time.Unix(1, 0))
	})}
}

// stop must be called once, before the handler returns.
func (c cutOff) stop() {
	if !c.timer.Stop() {
		<-c.done
	}
}

// A timedBody earns its time by the bytes that have come, not by those that were announced.
type timedBody struct {
	io.Reader
	control *http.ResponseController
	end     time.Time
}

func (b *timedBody) Read(p []byte) (int, error) {
	left := time.Until(b.end)
	if left <= 0 {
		return 0, os.ErrDeadlineExceeded
	}
	defer cutOffAfter(left, b.control.SetReadDeadline).stop()
	n, err := b.Reader.Read(p)
	b.end = b.end.Add(time.Duration(n) * timePerByte)
	return n, err
}

func (g *Guard) limitReading(w http.ResponseWriter, r *http.Request, body io.Reader) io.Reader {
	if g.places == nil {
		return body
	}
	return &timedBody{body, http.NewResponseController(w), time.Now().Add(httpguard.FrontFrom(r.Context()).ClientTimeout)}
}

func (g *Guard) limitSending(w http.ResponseWriter, r *http.Request) (stop func()) {
	if g.places == nil {
		return func() {}
	}
	limit := httpguard.FrontFrom(r.Context()).ClientTimeout + time.Duration(g.maxResponse)*timePerByte
	return cutOffAfter(limit, http.NewResponseController(w).SetWriteDeadline).stop
}
