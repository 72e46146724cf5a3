package failover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
)

// replication is what a primary says in that section of INFO.
type replication struct {
	stream      string // the replication ID
	predecessor string // the one before a promotion, or a restart from a snapshot
	attached    int    // replicas in any state
	caughtUp    int    // those that have confirmed something
	joining     int    // those that are online and have not: they load, or nothing was written yet
	silent      int    // those that have caught up, and then missed a report that is due each second
	addrs       string // of the attached replicas, with spaces between
}

// serverInfo is what a primary says about itself. Without the right to INFO,
// only now is known.
type serverInfo struct {
	replication
	run      string
	now      int64
	started  int64 // at the latest
	promoted bool  // it was a replica before
	syncs    int64 // how often a replica has synchronized with it
	durable  bool  // every write is on disk before it is answered

	fullSyncs int64 // the synchronizations that began with a copy of all data
	backlog   bool  // it has a replica or had one lately, by default within an hour
}

// An inspection is the commands that ask a server who it is. A brief one only shows
// whether that has changed.
type inspection struct {
	info   *redis.StringCmd
	record *redis.StringCmd // nil if there is no key for it
	clock  *redis.TimeCmd   // nil in a brief inspection
	known  *redis.StringCmd // the known replicas; nil in a brief inspection, or with no key
}

func newInspection(ctx context.Context, key string, full bool) (*inspection, []redis.Cmder) {
	s, commands := new(inspection), make([]redis.Cmder, 0, 4)
	if full {
		s.info, s.clock = redis.NewStringCmd(ctx, "info"), redis.NewTimeCmd(ctx, "time")
		commands = append(commands, s.clock)
	} else {
		s.info = redis.NewStringCmd(ctx, "info", "replication")
	}
	if key != "" {
		s.record = redis.NewStringCmd(ctx, "get", key)
		commands = append(commands, s.record)
	}
	if key != "" && full {
		s.known = redis.NewStringCmd(ctx, "get", knownKey(key))
		commands = append(commands, s.known)
	}
	return s, append(commands, s.info)
}

// ask leaves each command with its own result or error.
func ask(ctx context.Context, node *redis.Client, commands []redis.Cmder) {
	pipe := node.Pipeline()
	_ = pipe.BatchProcess(ctx, commands...) // only queues them
	_, _ = pipe.Exec(ctx)
}

// refused reports whether the user may not run a command. A rejected login is no
// reason to go without a check, since the next may work.
func refused(err error) bool {
	err = redisconn.Classify(err)
	return errors.Is(err, driver.ErrRefused) && !errors.Is(err, redisconn.ErrLogin)
}

// replication counts a server that refuses INFO as having no replica to wait for.
func (s *inspection) replication() (replication, error) {
	info, err := s.info.Result()
	switch {
	case err != nil && !refused(err):
		return replication{}, err
	case redisconn.Field(info, "role") == "slave":
		return replication{}, redisconn.ErrReplica
	}
	return readReplication(info), nil
}

func readReplication(info string) replication {
	c := replication{stream: redisconn.Field(info, "master_replid"), attached: int(number(info, "connected_slaves"))}
	if id := redisconn.Field(info, "master_replid2"); strings.Trim(id, "0") != "" {
		c.predecessor = id
	}
	if c.attached == 0 {
		return c
	}
	var addrs []string
	for line := range strings.Lines(info) {
		if strings.Contains(line, ":ip=") {
			addrs = append(addrs, c.countReplica(line))
		}
	}
	c.addrs = strings.Join(addrs, " ")
	return c
}

// countReplica reads a line such as slave0:ip=h,port=1,state=online,offset=9,lag=0, and
// returns the address.
func (c *replication) countReplica(line string) (addr string) {
	field := func(name string) string {
		_, rest, _ := strings.Cut(line, name+"=")
		value, _, _ := strings.Cut(rest, ",")
		return strings.TrimSpace(value)
	}
	switch lag, _ := strconv.Atoi(field(",lag")); {
	case field(",state") != "online":
	case field(",offset") == "0":
		c.joining++
	default:
		if c.caughtUp++; lag > 1 {
			c.silent++
		}
	}
	return net.JoinHostPort(field(":ip"), field(",port"))
}

// serverInfo needs a full inspection.
func (s *inspection) serverInfo() (serverInfo, error) {
	repl, err := s.replication()
	if err = errors.Join(err, s.clock.Err()); err != nil {
		return serverInfo{}, err
	}
	info := s.info.Val()
	seen := serverInfo{replication: repl, run: redisconn.Field(info, "run_id"), now: s.clock.Val().UnixMilli()}
	up, _ := uptime(info)
	seen.started = seen.now - up.Milliseconds()
	seen.promoted = seen.predecessor != "" && redisconn.Field(info, "total_net_repl_input_bytes") != "0"
	seen.fullSyncs, seen.backlog = number(info, "sync_full"), number(info, "repl_backlog_active") == 1
	seen.syncs = seen.fullSyncs + number(info, "sync_partial_ok")
	return seen, nil
}

// text returns the record, which is empty if there is none.
func (s *inspection) text() (string, error) {
	if s.record == nil || errors.Is(s.record.Err(), redis.Nil) {
		return "", nil
	}
	return s.record.Result()
}

// shortOf explains a write that too few replicas have confirmed.
func (c replication) shortOf(confirmed, needed int) error {
	connected := "none is connected"
	if c.addrs != "" {
		connected = "connected: " + strings.ReplaceAll(c.addrs, " ", ", ")
	}
	return fmt.Errorf("%d of the %d required replicas confirmed the write (%s); "+
		"bring a replica back, or set replicas=N for a group that has shrunk; with replicas=0 a failover is not safe", confirmed, needed, connected)
}

// durable reports whether a restart loses no write that was answered.
func durable(ctx context.Context, node *redis.Client) (bool, error) {
	config, err := node.ConfigGet(ctx, "*append*").Result()
	if err == nil && config["appendonly"] == "" {
		err = errors.New("CONFIG shows no appendonly")
	}
	return config["appendonly"] == "yes" && config["appendfsync"] == "always" && config["no-appendfsync-on-rewrite"] != "yes", err
}

// uptime returns how long the server is sure to have run. Redis subtracts the second of
// its start from the present one, and it may have started at the very end of that second.
func uptime(info string) (up time.Duration, told bool) {
	seconds, err := strconv.ParseInt(redisconn.Field(info, "uptime_in_seconds"), 10, 64)
	fraction := time.Duration(number(info, "server_time_usec")) * time.Microsecond % time.Second
	return max(time.Duration(seconds-1)*time.Second+fraction, 0), err == nil
}

func number(info, name string) int64 {
	n, _ := strconv.ParseInt(redisconn.Field(info, name), 10, 64)
	return n
}
