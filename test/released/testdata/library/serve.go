package main

import (
	"context"
	"database/sql"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/once"
)

func serve(address, guardName, listen, upstream string, ttl time.Duration) {
	ctx := context.Background()
	forward := func(key string) ([]byte, error) {
		res := must(http.Post(upstream, "text/plain", strings.NewReader(key)))
		defer func() { _ = res.Body.Close() }()
		return io.ReadAll(res.Body)
	}
	var do func(key string) (result []byte, replayed bool, err error)
	if guardName == "once" {
		guard := must(once.New(must(baton.Open(ctx, address, baton.TTL(ttl))), once.Wait(time.Minute)))
		do = func(key string) ([]byte, bool, error) {
			return guard.Do(ctx, key, nil, func(context.Context) ([]byte, error) { return forward(key) })
		}
	} else {
		_, guard := openSQL(address)
		do = func(key string) ([]byte, bool, error) {
			return guard.Once(ctx, key, nil, func(context.Context, *sql.Tx) ([]byte, error) { return forward(key) })
		}
	}
	listener := must(net.Listen("tcp", listen))
	log.Print("listening")
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result, _, err := do(r.Header.Get("Idempotency-Key"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		_, _ = w.Write(result)
	})))
}
