//go:build linux

// Package bench measures baton beside other Go locks, on real servers that it
// starts on loopback. It is a module of its own, so that the peers stay out of
// baton's go.mod, and it needs Linux, whose kernel does the counting.
//
//	make bench FLAGS='-store redis -workload wide'
//
// The flags are:
//
//	-store redis,etcd    redis, postgres, mysql, zookeeper, etcd, sqlite, kubernetes; default all
//	-workload wide,hot   see below; default all
//	-duration 600ms      how long one run is measured
//	-repeats 3           runs of each lock, taken in turn
//	-hold 1m             how long "shared" keeps its locks; "held" takes a third of it, "overload" and "pools" a sixth
//	-shrink 10           divide the size of every crowd, for a trial
//	-out DIR             also write all that is printed to results.md there
//	-docs ../docs        replace the figures of performance.md, and chart.svg
//	-profiles DIR        write a CPU profile of each run there
//
// Beside the peers run solo, wide, hot and sale. So do remote, delay and sale1ms, on
// Redis by default and on another server when named. These take orders, on redis,
// postgres and mysql:
//
//	orders     first deliveries through once and the HTTP middleware, beside the recipe by hand
//	overload   the same through once, with ten times more callers than are served at once
//
// baton runs these alone:
//
//	waiters   every store     2,000 waiters over 8 clients, against 100
//	shared    every store     5,000 shared holders on one name, on all stores at once
//	rush      redis, sqlite   300 commands at once on one name
//	killed    zookeeper       a client with 16,000 claims is killed
//	held      redis           100,000 holds on one client
//	queue     redis           10,000 waiters on one client
//	command   redis           one command after another
//	pools     redis, postgres a tenth member joins a group with 1,000 shards, against 100
//	clients   redis           the clients of baton serve, each against its own yardstick
//
// The first four use servers with their default settings, while another process
// holds 20 other names. "Every store" leaves out Kubernetes, which has one workload:
//
//	leader    the requests of a cycle, and a leader that steps down, beside client-go
//
// A missed target is reported, and is no failure. Two holders of one name, or an
// error from baton in a measured cycle, fail the benchmark.
package bench
