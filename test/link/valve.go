package link

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
)

func init() { toxics.Register("valve", new(valve)) }

// A valve controls one direction of all connections to one server. Toxiproxy's
// own timeout toxic will not do: it passes on the closing of a connection, and
// cannot deliver late.
type valve struct {
	edit  func([]byte) // changes data in place, or nil
	conns atomic.Int64

	mu      sync.Mutex
	flow    flow
	changed chan struct{} // closed and replaced with each change of flow
}

type flow struct {
	shut, refuse bool
	delay        time.Duration
	only         string        // if set, the delay is for data with this text, in lower case
	watch        func([]byte)  // sees data before it passes, or nil
	cut          chan struct{} // closed to end the connections that are open
}

func (f *flow) reset() {
	close(f.cut)
	f.cut = make(chan struct{})
}

// addValve needs a proxy that has not started.
func addValve(t testing.TB, proxy *toxiproxy.Proxy, stream string) *valve {
	t.Helper()
	added, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type":"valve","stream":"` + stream + `"}`))
	if err != nil {
		t.Fatal(err)
	}
	v := added.Toxic.(*valve)
	v.flow.cut, v.changed = make(chan struct{}), make(chan struct{})
	return v
}

func (v *valve) set(change func(*flow)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.flow)
	close(v.changed)
	v.changed = make(chan struct{})
}

func (v *valve) get() (flow, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.flow, v.changed
}

// GetBufferSize lets delays overlap instead of adding up.
func (v *valve) GetBufferSize() int { return 256 }

// Pipe serves one connection.
func (v *valve) Pipe(stub *toxics.ToxicStub) {
	v.conns.Add(1)
	if f, _ := v.get(); !f.refuse {
		v.forward(stub, f.cut)
	}
	v.conns.Add(-1)
	stub.Close()
	for range stub.Input { // lets the proxy's reader finish
	}
}

func (v *valve) forward(stub *toxics.ToxicStub, cut <-chan struct{}) {
	for {
		select {
		case <-cut:
			return
		case chunk := <-stub.Input:
			if chunk == nil {
				v.await(time.Now(), nil, cut)
				return
			}
			if !v.await(chunk.Timestamp, chunk.Data, cut) {
				return
			}
			if f, _ := v.get(); f.watch != nil {
				f.watch(chunk.Data)
			}
			if v.edit != nil {
				v.edit(chunk.Data)
			}
			select {
			case stub.Output <- chunk:
			case <-cut:
				return
			}
		}
	}
}

// await holds back what was sent at that time, and reports whether it may pass.
func (v *valve) await(sent time.Time, data []byte, cut <-chan struct{}) bool {
	for {
		f, changed := v.get()
		rest := f.delay - time.Since(sent)
		switch {
		case f.cut != cut:
			return false
		case f.shut:
			<-changed
		case rest <= 0, f.only != "" && !strings.Contains(strings.ToLower(string(data)), f.only):
			return true
		default:
			select {
			case <-changed:
			case <-time.After(rest):
			}
		}
	}
}
