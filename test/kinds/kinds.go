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
}

// All lists the stores that the scenario tests run on. A new store gets
// those tests by adding its line. The costly ones stand apart, since neighbours run together.
var All = []Kind{
	{"s3", s3server.Start},
	{"redis", func(t testing.TB) *testserver.Store { return redisserver.Start(t, redisserver.Durable...) }},
	{"redis-sentinel", func(t testing.TB) *testserver.Store { return redisserver.Sentinel(t, redisserver.Durable...) }},
	{"redis-cluster", func(t testing.TB) *testserver.Store { return redisserver.Cluster(t, redisserver.Durable...) }},
	{"redlock", func(t testing.TB) *testserver.Store { return redisserver.Redlock(t, redisserver.Durable...) }},
	{"redis-plain", func(t testing.TB) *testserver.Store {
		return redisserver.WithLayout(redisserver.Start(t, redisserver.Durable...), "plain")
	}},
	{"kubernetes", kubeserver.Start},
	{"redis-timestamp", func(t testing.TB) *testserver.Store {
		return redisserver.WithLayout(redisserver.Start(t, redisserver.Durable...), "timestamp")
	}},
	{"redis-redisson", func(t testing.TB) *testserver.Store {
		return redisserver.WithLayout(redisserver.Start(t, redisserver.Durable...), "redisson")
	}},
	{"sqlite", sqliteserver.Start},
	{"postgres", pgserver.Start},
	{"mysql", mysqlserver.Start},
	{"zookeeper", zkserver.Start},
	{"etcd", etcdserver.Start},
}
