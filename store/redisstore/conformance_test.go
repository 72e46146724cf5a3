package redisstore_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/redisstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Store{
		"Single": redisserver.Start, "Sentinel": redisserver.Sentinel, "Cluster": redisserver.Cluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := start(t).URL()
			drivertest.Run(t, func(t *testing.T) driver.Driver { return openDriver(t, url) })
			drivertest.RunResponses(t, openDriver(t, url))
		})
	}
}

func TestConformanceWithABorrowedClient(t *testing.T) {
	t.Parallel()
	client := redis.NewClient(&redis.Options{Addr: redisserver.Start(t).Addrs[0]})
	defer func() { _ = client.Close() }()
	drivertest.Run(t, func(*testing.T) driver.Driver { return redisstore.New(client, redisstore.RestartGrace(0)) })
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Errorf("the store closed the client: %v", err)
	}
}
