// Package baton is a distributed lock that is fair, fenced and renewed, on
// Redis, PostgreSQL, MySQL, ZooKeeper, etcd, Kubernetes, S3 or SQLite.
//
// Import a store for its side effect, [Open] it, and run work under a lock with
// [Locker.Do]. Each name has a first-in, first-out queue of claims in the store.
// A claim has a lease, which is renewed for as long as its process lives, and a
// token, which is greater than every earlier token of that name.
//
// A lease cannot stop a paused process. So a holder is told, through its
// context, before its lease can end, and a resource can refuse it afterwards by
// its token; package sqlguard does that for SQL databases.
//
// # Names
//
// A name is any UTF-8 text of 1 to 512 bytes, compared byte for byte.
//
// # Reentrancy
//
// Whoever has a hold's context has the hold: locking that name with it, on the
// same Locker, succeeds at once with the same token, and the claim goes with
// the last Unlock. The options of the outermost call stay in force. Goroutines
// that must compete for the name need a context from [Disown].
package baton
