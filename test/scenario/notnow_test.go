package scenario

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/opening"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/test/link"
)

// notNow has a holder, a waiter and a client that is only starting meet a store that turns them away.
func notNow(t *testing.T, s *site) {
	var path *link.Link
	var busy atomic.Bool
	url := s.store.URL()
	if network(s) {
		path = s.linkThatTurnsAway(t, &busy)
		url = path.URL()
	}
	c := s.connect(t, path, []baton.Option{endless})
	held := c.lock()
	waiter := c.queue()

	told, started := make(chan error, 1), make(chan error, 1)
	start := func() {
		ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
		defer cancel()
		started <- openAndTry(opening.With(ctx, opening.Patience{Tell: func(why error) { told <- why }}), url, t.Name()+"/new")
	}
	const lasting = 4 * time.Second // more than lies between two renewals
	if network(s) {
		busy.Store(true)
		path.Reset()
		go start()
		select {
		case why := <-told:
			t.Log(why)
		case err := <-started:
			t.Fatalf("Open did not wait: %v", err)
		}
		time.Sleep(lasting)
		busy.Store(false)
	} else {
		occupyFile(t, s.store, func() {
			go start()
			time.Sleep(lasting)
		})
	}
	check(t, await(t, "the new client has had a lock", started))
	c.awaitRenewals(1, held)
	waiter.stillWaits()
	unlock(t, held)
	unlock(t, waiter.granted())
}

func openAndTry(ctx context.Context, url, name string) error {
	d, err := driver.Open(ctx, url)
	if err != nil {
		return err
	}
	locker, err := baton.New(d, endless)
	if err != nil {
		return err
	}
	defer func() { _ = locker.Close() }()
	return locker.Do(ctx, name, func(context.Context) error { return nil }, baton.Wait(0))
}

// linkThatTurnsAway leads new connections to the kind's stand-in while busy is set.
func (s *site) linkThatTurnsAway(t *testing.T, busy *atomic.Bool) *link.Link {
	path, standIn, servers := link.New(t, s.store), s.kind.Busy(t, s.store), s.store.Addrs
	if strings.HasPrefix(s.store.URL(), "redis+") { // the servers that have the data
		servers = nil
		for _, node := range s.store.Nodes {
			if !strings.Contains(s.store.URL(), "+sentinel") || !slices.Contains(s.store.Addrs, node.Addr) {
				servers = append(servers, node.Addr)
			}
		}
	}
	for _, server := range servers {
		path.Redirect(t, server, forward(t, func() string {
			if busy.Load() {
				return standIn
			}
			return server
		}))
	}
	return path
}

// forward returns an address whose connections each go to where to says at that moment.
func forward(t *testing.T, to func() string) string {
	listener, err := net.Listen("tcp", testserver.Addr(t))
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", to())
			if err != nil {
				_ = client.Close()
				continue
			}
			go pipe(server, client)
			go pipe(client, server)
		}
	}()
	return listener.Addr().String()
}
