// Package all registers every store with baton.Open. Import it for its side
// effect, in a program whose users choose the store.
package all

import (
	_ "github.com/baton/baton/store/etcdstore"   // etcd://
	_ "github.com/baton/baton/store/kubestore"   // k8s://
	_ "github.com/baton/baton/store/memstore"    // memory://
	_ "github.com/baton/baton/store/mysqlstore"  // mysql://
	_ "github.com/baton/baton/store/pgstore"     // postgres://
	_ "github.com/baton/baton/store/redisstore"  // redis://
	_ "github.com/baton/baton/store/redlock"     // redlock://
	_ "github.com/baton/baton/store/s3store"     // s3://
	_ "github.com/baton/baton/store/sqlitestore" // sqlite://
	_ "github.com/baton/baton/store/zkstore"     // zookeeper://
)
