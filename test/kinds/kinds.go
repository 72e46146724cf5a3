// Package kinds lists the ways to deploy a store.
package kinds

import (
	"testing"

	"github.com/baton/baton/internal/testing/etcdserver"
	"github.com/baton/baton/internal/testing/kubeserver"
	"github.com/baton/baton/internal/testing/mysqlserver"
	"github.com/baton/baton/internal/testing/pgserver"
	"github.com/baton/baton/internal/testing/redisserver"
	"github.com/baton/baton/internal/testing/s3server"
	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/internal/testing/zkserver"
)

// A Kind is one way to deploy a store.
type Kind struct {
	Name  string
	Start func(t testing.TB) *testserver.Store
	// Busy starts a stand-in for a server of the store that says "not now" to every
	// client, and returns its address. It is nil only for a store with no server.
	Busy func(testing.TB, *testserver.Store) string
}

// All lists the stores that the scenario tests run on. A new store gets
// those tests by adding its line. The costly ones stand apart, since neighbours run together.
var All = []Kind{
	{"s3", s3server.Start, throttlingS3},
	{"redis", func(t testing.TB) *testserver.Store { return redisserver.Start(t, redisserver.Durable...) }, fullRedis},
	{"redis-sentinel", func(t testing.TB) *testserver.Store { return redisserver.Sentinel(t, redisserver.Durable...) }, fullRedis},
	{"redis-cluster", func(t testing.TB) *testserver.Store { return redisserver.Cluster(t, redisserver.Durable...) }, fullRedis},
	{"redlock", func(t testing.TB) *testserver.Store { return redisserver.Redlock(t, redisserver.Durable...) }, fullRedis},
	{"redis-plain", func(t testing.TB) *testserver.Store {
		return redisserver.WithLayout(redisserver.Start(t, redisserver.Durable...), "plain")
	}, fullRedis},
	{"kubernetes", kubeserver.Start, throttlingKubernetes},
	{"redis-timestamp", func(t testing.TB) *testserver.Store {
		return redisserver.WithLayout(redisserver.Start(t, redisserver.Durable...), "timestamp")
	}, fullRedis},
	{"redis-redisson", func(t testing.TB) *testserver.Store {
		return redisserver.WithLayout(redisserver.Start(t, redisserver.Durable...), "redisson")
	}, fullRedis},
	{"sqlite", sqliteserver.Start, nil},
	{"postgres", pgserver.Start, fullPostgres},
	{"mysql", mysqlserver.Start, fullMySQL},
	{"zookeeper", zkserver.Start, fullZooKeeper},
	{"etcd", etcdserver.Start, throttlingEtcd},
}
