//go:build linux

// Package bench measures baton beside other Go locks, on real servers that it
// starts on loopback. It is a module of its own, so that the peers stay out of
// baton's go.mod, and it needs Linux, whose kernel does the counting.
//
//	make bench FLAGS='-store redis -workload wide'
//
// The flags are:
//
//	-store redis,etcd    redis, zookeeper, etcd, postgres, mysql; default all
//	-workload wide,hot   solo, wide, hot, delay, held, waiters, command; default all
//	-duration 1s         how long one run is measured
//	-repeats 3           runs of each lock, taken in turn
//	-hold 1m             how long the workload "held" keeps its locks
//	-out DIR             write results.md and chart.svg there
//	-profiles DIR        write a CPU profile of each run there
//
// A missed target is reported, and is no failure. Two holders of one name, or an
// error from baton, fail the benchmark.
package bench
