// Package baton is a distributed lock that is fair, fenced and renewed, on
// Redis, PostgreSQL, MySQL, ZooKeeper, etcd, Kubernetes, S3 or SQLite.
//
// Import a store for its side effect, [Open] it, and run work under a lock with
// [Locker.Do]. Each name has a first-in, first-out queue of claims in the store.
// A claim has a lease, which is renewed for as long as its process lives, and a
// token, which is greater than every earlier token of that name. Calls are served
// in order of arrival, to within 10 ms.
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
// Locking a name with the context of its hold, on the same Locker, re-enters the
// hold with the same token, and the claim goes with the last Unlock. Goroutines
// that do so take turns. The options of the outermost call stay in force. With a
// context from [Disown], the call competes in the store instead.
package baton
