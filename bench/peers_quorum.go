//go:build linux

package bench

import (
	"context"
	"io"
	"log"
	"sync"

	"github.com/go-zookeeper/zk"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
)

func openZKLock(at endpoint, _ workload) (client, error) {
	conn, _, err := zk.Connect([]string{at.addr}, lease, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return client{}, err
	}
	return client{
		close: conn.Close,
		lock: func(_ context.Context, name string) (func() error, error) {
			lock := zk.NewLock(conn, "/peer/"+name, zk.WorldACL(zk.PermAll))
			return lock.Unlock, lock.Lock()
		},
	}, nil
}

// openEtcdMutex makes its sessions once. Mutexes that share a session do not
// exclude each other, so on one name each goroutine needs its own.
func openEtcdMutex(at endpoint, w workload) (client, error) {
	conn, err := clientv3.New(clientv3.Config{Endpoints: []string{at.addr}, Logger: zap.NewNop()})
	if err != nil {
		return client{}, err
	}
	var all []*concurrency.Session
	closeAll := func() {
		var wg sync.WaitGroup
		for _, session := range all {
			wg.Go(func() { _ = session.Close() })
		}
		wg.Wait()
		_ = conn.Close()
	}
	idle := make(chan *concurrency.Session, w.perClient())
	for i := range w.perClient() {
		if i == 0 || w.contended {
			session, err := concurrency.NewSession(conn, concurrency.WithTTL(int(lease.Seconds())))
			if err != nil {
				closeAll()
				return client{}, err
			}
			all = append(all, session)
		}
		idle <- all[len(all)-1]
	}
	return client{
		close: closeAll,
		lock: func(ctx context.Context, name string) (func() error, error) {
			session := <-idle
			mutex := concurrency.NewMutex(session, "/peer/"+name)
			if err := mutex.Lock(ctx); err != nil {
				idle <- session
				return nil, err
			}
			return func() error {
				defer func() { idle <- session }()
				return mutex.Unlock(context.Background())
			}, nil
		},
	}, nil
}
