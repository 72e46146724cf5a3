package chaos

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
)

// registers is the resource that the locks guard: one number for each name. Like
// sqlguard, it refuses a token below the highest that it has seen, reads included.
type registers struct {
	mu    sync.Mutex
	cells map[string]cell
}

type cell struct {
	value int
	token int64
}

// ServeHTTP writes the parameter "value" if it is there, and answers with the value.
func (r *registers) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.cells[req.URL.Path]
	token, _ := strconv.ParseInt(req.FormValue("token"), 10, 64)
	if token < c.token {
		w.WriteHeader(http.StatusConflict)
		return
	}
	c.token = token
	if value, err := strconv.Atoi(req.FormValue("value")); err == nil {
		c.value = value
	}
	r.cells[req.URL.Path] = c
	_, _ = fmt.Fprint(w, c.value)
}
