// Package chaos runs worker processes against a real store under a seeded
// schedule of faults, records what each believed, and checks that history. It
// has tests only.
//
//	make chaos FAULTS=1000
//	make chaos STORE=etcd SEED=7 DURATION=5m
//	make chaos RUN=Orders DURATION=3m
//	make soak STORE=redis DURATION=5m
package chaos
