//go:build !linux

package main

// reapOrphansDuring only runs work, since these systems give baton no orphans.
func reapOrphansDuring(work func()) { work() }
