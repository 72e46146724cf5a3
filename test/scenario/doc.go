// Package scenario tests the ways in which locks are known to fail in
// production, on memstore and on every store in kinds.All. It has tests
// only.
//
//	go test ./internal/scenario -run TestScenarios/redis/PausedHolder
//	go test ./internal/scenario -run TestScenarios/redis/NamesUsedOnce -names 1000000
package scenario
