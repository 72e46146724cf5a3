package testserver

import "testing"

// A Kind is one way to deploy a store.
type Kind struct {
	Name  string
	Start func(t testing.TB) *Store
}

// Kinds lists the stores that the scenario tests run on. A new store gets
// those tests by adding its line.
var Kinds = []Kind{
	{"redis", func(t testing.TB) *Store { return Redis(t, RedisDurable...) }},
	{"redis-sentinel", func(t testing.TB) *Store { return RedisSentinel(t, RedisDurable...) }},
	{"redis-cluster", func(t testing.TB) *Store { return RedisCluster(t, RedisDurable...) }},
	{"redlock", func(t testing.TB) *Store { return Redlock(t, RedisDurable...) }},
	{"redis-plain", func(t testing.TB) *Store { return WithLayout(Redis(t, RedisDurable...), "plain") }},
	{"redis-timestamp", func(t testing.TB) *Store { return WithLayout(Redis(t, RedisDurable...), "timestamp") }},
	{"sqlite", SQLite},
	{"postgres", Postgres},
	{"mysql", MySQL},
	{"zookeeper", ZooKeeper},
	{"etcd", Etcd},
}
