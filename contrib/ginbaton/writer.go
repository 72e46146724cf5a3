package ginbaton

import (
	"bufio"
	"context"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// A writer is a gin.ResponseWriter over the guard's. Like gin's own, it lets the
// status change until the first write.
type writer struct {
	gin.ResponseWriter // the client's, for Pusher

	to      http.ResponseWriter
	guarded context.Context
	status  int
	chosen  bool // a handler has set the status
	size    int  // -1 until the header is written
}

func (w *writer) Header() http.Header         { return w.to.Header() }
func (w *writer) Status() int                 { return w.status }
func (w *writer) Size() int                   { return w.size }
func (w *writer) Written() bool               { return w.size >= 0 }
func (w *writer) Unwrap() http.ResponseWriter { return w.to }

func (w *writer) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status, w.chosen = status, true
	}
}

func (w *writer) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.to.WriteHeader(w.status)
	}
}

func (w *writer) Write(p []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.to.Write(p)
	w.size += n
	return n, err
}

func (w *writer) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *writer) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.to).Flush()
}

// CloseNotify, which ends c.Stream, follows the guarded context and not the client:
// a retry needs the whole response.
func (w *writer) CloseNotify() <-chan bool {
	ended := make(chan bool, 1)
	context.AfterFunc(w.guarded, func() { ended <- true })
	return ended
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.to).Hijack()
}
