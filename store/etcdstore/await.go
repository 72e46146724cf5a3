package etcdstore

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// catchUp is how often etcd serves the watches that have fallen behind.
	catchUp = 100 * time.Millisecond
	// firstPause comes before the second read of a watched key.
	firstPause = catchUp / 8
)

// Await watches from now on and then reads the key. A watch that began at a past
// revision would need no read, but it starts out behind. So does one that a write
// overtook, which would leave a free lock idle: if there was a write, the key is
// read a few more times until etcd has caught up.
func (l *leaseSession) Await(ctx context.Context, key string) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	events := l.store.client.Watch(ctx, key, clientv3.WithFilterPut(), clientv3.WithCreatedNotify())
	var start int64
	var again <-chan time.Time
	for pause := firstPause; ; {
		select {
		case resp, open := <-events:
			switch {
			case !open:
				return errors.New("etcd: the watch has ended")
			case resp.Err() != nil || len(resp.Events) > 0:
				return classify(resp.Err())
			case !resp.Created:
				continue
			}
			start = resp.Header.Revision
		case <-again:
		}
		now, err := l.store.get(ctx, l.timeout, key, clientv3.WithCountOnly())
		if err != nil || now.Count == 0 {
			return err
		}
		if now.Header.Revision > start && pause < catchUp {
			again, pause = time.After(pause), 2*pause
		}
	}
}
