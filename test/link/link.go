// Package link puts a network that tests can break between a client and a store.
package link

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/baton/baton/internal/testing/testserver"
)

// A Link is one client's own network path to a Store, which a test can break
// while the store and its other clients go on. Faults add up until Heal, and
// apply to old and new connections alike.
type Link struct {
	store  *testserver.Store
	routes map[string]*route // by the server's own address
}

// A route is the part of a Link that leads to one server.
type route struct {
	addr              string
	proxy             *toxiproxy.Proxy
	requests, replies *valve
}

// New makes a path to every address and node of a store. It lasts until the
// test ends.
func New(t testing.TB, s *testserver.Store) *Link {
	t.Helper()
	l := &Link{store: s, routes: map[string]*route{}}
	servers := slices.Clone(s.Addrs)
	for _, node := range s.Nodes {
		servers = append(servers, node.Addr)
	}
	for _, server := range servers {
		if l.routes[server] == nil {
			l.routes[server] = &route{addr: testserver.Addr(t)}
		}
	}
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for server, r := range l.routes {
		proxy := toxiproxy.NewProxy(api, server, r.addr, server)
		r.proxy = proxy
		r.requests, r.replies = addValve(t, proxy, "upstream"), addValve(t, proxy, "downstream")
		if strings.HasPrefix(s.URL(), "redis+") {
			r.replies.edit = l.translate
		}
		if err := proxy.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(proxy.Stop)
	}
	t.Cleanup(l.Refuse)
	return l
}

// URL returns the store's URL for a client on this Link.
func (l *Link) URL() string {
	addrs := make([]string, len(l.store.Addrs))
	for i, server := range l.store.Addrs {
		addrs[i] = l.Addr(server)
	}
	return l.store.URLFor(addrs)
}

// Addr returns the address at which a client on this Link reaches a server.
func (l *Link) Addr(server string) string { return l.routes[server].addr }

// To returns the part of the Link that leads to these servers, for faults that
// spare the others.
func (l *Link) To(servers ...string) *Link {
	part := &Link{store: l.store, routes: map[string]*route{}}
	for _, server := range servers {
		part.routes[server] = l.routes[server]
	}
	return part
}

// Drop lets nothing through, not even the closing of a connection. As TCP sends
// lost packets again, what was written meanwhile arrives after Heal, unless
// Reset comes first.
func (l *Link) Drop() {
	l.DropRequests()
	l.DropReplies()
}

// DropRequests is Drop from the client to the store only.
func (l *Link) DropRequests() {
	for _, r := range l.routes {
		r.requests.set(func(f *flow) { f.shut = true })
	}
}

// DropReplies is Drop from the store to the client only. Reset loses those
// replies for good.
func (l *Link) DropReplies() {
	for _, r := range l.routes {
		r.replies.set(func(f *flow) { f.shut = true })
	}
}

// DropRepliesFrom calls DropReplies when a request with this text, in any case, is
// about to reach the store.
func (l *Link) DropRepliesFrom(text string) {
	watch := func(request []byte) {
		if strings.Contains(strings.ToLower(string(request)), strings.ToLower(text)) {
			l.DropReplies()
		}
	}
	for _, r := range l.routes {
		r.requests.set(func(f *flow) { f.watch = watch })
	}
}

// Delay adds these times to each request and to each reply.
func (l *Link) Delay(requests, replies time.Duration) {
	for _, r := range l.routes {
		r.requests.set(func(f *flow) { f.delay = requests })
		r.replies.set(func(f *flow) { f.delay = replies })
	}
}

// DelayRequestsWith delays only the requests with this text, in any case, as a server
// does that is slow at that work but quick to let clients in.
func (l *Link) DelayRequestsWith(text string, d time.Duration) {
	for _, r := range l.routes {
		r.requests.set(func(f *flow) { f.delay, f.only = d, strings.ToLower(text) })
	}
}

// Reset closes the open connections, and loses what was on its way.
func (l *Link) Reset() { l.each((*flow).reset) }

// Refuse closes the open connections, and new ones at once.
func (l *Link) Refuse() {
	l.each(func(f *flow) {
		f.refuse = true
		f.reset()
	})
}

// Redirect leads what is sent to a server to another address, as when a service
// address moves in a failover. If that is a change, it closes the open
// connections. Heal does not undo it.
func (l *Link) Redirect(t testing.TB, server, to string) {
	t.Helper()
	r := l.routes[server]
	// The proxy listens anew, and a process that is just starting may still have its old socket.
	testserver.Eventually(t, "the link listens again", func() bool {
		return r.proxy.Update(&toxiproxy.Proxy{Listen: r.addr, Upstream: to, Enabled: true}) == nil
	})
}

// Heal ends all faults.
func (l *Link) Heal() {
	l.each(func(f *flow) { f.shut, f.refuse, f.delay, f.only, f.watch = false, false, 0, "", nil })
}

// Conns counts the open connections.
func (l *Link) Conns() (n int) {
	for _, r := range l.routes {
		n += int(r.requests.conns.Load())
	}
	return n
}

func (l *Link) each(change func(*flow)) {
	for _, r := range l.routes {
		r.requests.set(change)
		r.replies.set(change)
	}
}

// nodeAddr matches the ways in which Sentinel and Cluster name a node.
var nodeAddr = regexp.MustCompile(`(?:127\.0\.0\.1(?:[: ]|\r\n:|\r\n\$5\r\n)|\$4\r\nport\r\n(?::|\$5\r\n))(\d{5})`)

// translate keeps a client on the Link when a server tells it of other nodes.
// All ports from Addr have five digits, so no length in the reply changes.
func (l *Link) translate(reply []byte) {
	for _, at := range nodeAddr.FindAllSubmatchIndex(reply, -1) {
		port := reply[at[2]:at[3]]
		if r := l.routes["127.0.0.1:"+string(port)]; r != nil {
			copy(port, testserver.Port(r.addr))
		}
	}
}
