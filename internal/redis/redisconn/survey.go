package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/baton/baton/driver"
)

var errReplica = errors.New("the server is a read-only replica, not a primary")

// A census is what a primary says about its replication.
type census struct {
	stream      string // the replication ID
	predecessor string // the one before a promotion, or a restart from a snapshot
	attached    int    // replicas in any state
	caughtUp    int    // those that have confirmed something
	joining     int    // those that are online and have not: they load, or nothing was written yet
}

// A survey is the commands that ask a server who it is. A brief one only shows
// whether that has changed.
type survey struct {
	info   *redis.StringCmd
	record *redis.StringCmd // nil if there is no key for it
	clock  *redis.TimeCmd   // nil in a brief survey
}

func newSurvey(ctx context.Context, key string, full bool) (*survey, []redis.Cmder) {
	s, commands := new(survey), make([]redis.Cmder, 0, 3)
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
	return s, append(commands, s.info)
}

// ask leaves each command with its own result or error.
func ask(ctx context.Context, node *redis.Client, commands []redis.Cmder) {
	pipe := node.Pipeline()
	_ = pipe.BatchProcess(ctx, commands...) // only queues them
	_, _ = pipe.Exec(ctx)
}

func refused(err error) bool { return errors.Is(Classify(err), driver.ErrRefused) }

// census counts a server that refuses INFO as having no replica to wait for.
func (s *survey) census() (census, error) {
	info, err := s.info.Result()
	switch {
	case err != nil && !refused(err):
		return census{}, err
	case field(info, "role") == "slave":
		return census{}, errReplica
	}
	return readCensus(info), nil
}

func readCensus(info string) census {
	c := census{stream: field(info, "master_replid"), attached: int(number(info, "connected_slaves"))}
	if id := field(info, "master_replid2"); strings.Trim(id, "0") != "" {
		c.predecessor = id
	}
	c.joining = strings.Count(info, ",state=online,offset=0,")
	c.caughtUp = strings.Count(info, ",state=online") - c.joining
	return c
}

// sighting needs a full survey.
func (s *survey) sighting() (sighting, error) {
	census, err := s.census()
	if err = errors.Join(err, s.clock.Err()); err != nil {
		return sighting{}, err
	}
	info := s.info.Val()
	seen := sighting{census: census, run: field(info, "run_id"), now: s.clock.Val().UnixMilli()}
	// Redis subtracts whole seconds, so it can be up to one too generous.
	seen.started = seen.now - 1000*max(number(info, "uptime_in_seconds")-1, 0)
	seen.promoted = seen.predecessor != "" && field(info, "total_net_repl_input_bytes") != "0"
	seen.syncs = number(info, "sync_full") + number(info, "sync_partial_ok")
	return seen, nil
}

// text returns the record, which is empty if there is none.
func (s *survey) text() (string, error) {
	if s.record == nil || errors.Is(s.record.Err(), redis.Nil) {
		return "", nil
	}
	return s.record.Result()
}

// shortOf explains a write that too few replicas have confirmed.
func (s *survey) shortOf(confirmed, needed int) error {
	var addrs []string
	for line := range strings.Lines(s.info.Val()) {
		if _, rest, ok := strings.Cut(line, ":ip="); ok {
			host, rest, _ := strings.Cut(rest, ",port=")
			port, _, _ := strings.Cut(rest, ",")
			addrs = append(addrs, net.JoinHostPort(host, port))
		}
	}
	connected := "none is connected"
	if addrs != nil {
		connected = "connected: " + strings.Join(addrs, ", ")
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

// field returns a value from the text of INFO, or "".
func field(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func number(info, name string) int64 {
	n, _ := strconv.ParseInt(field(info, name), 10, 64)
	return n
}
