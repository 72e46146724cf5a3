package zkstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/finding"
)

// surveyTime is how long one server may take to show its settings.
const surveyTime = 5 * time.Second

// A survey is what one server shows of its settings.
type survey struct {
	server            string
	members           string        // of its ensemble; empty for a lone server
	unlisted          error         // why it did not show them
	shortest, longest time.Duration // session time-outs
	tick              time.Duration // zero if it does not tell
	marker            *zk.Stat      // nil if it has none
}

// survey returns the settings of the servers that answer, and why others do not.
func (s *Store) survey(ctx context.Context, ask func(context.Context, string) (survey, error)) ([]survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	servers := slices.Compact(slices.Sorted(slices.Values(s.servers)))
	surveys, errs := make([]survey, len(servers)), make([]error, len(servers))
	var all sync.WaitGroup
	for i, server := range servers {
		all.Go(func() {
			if found, err := ask(ctx, server); err != nil {
				errs[i] = fmt.Errorf("%s: %w", server, err)
			} else {
				surveys[i] = found
			}
		})
	}
	all.Wait()
	return slices.DeleteFunc(surveys, func(v survey) bool { return v.server == "" }), errors.Join(errs...)
}

// surveyServer asks for a session that is too short and one that is too long.
func (s *Store) surveyServer(ctx context.Context, server string) (survey, error) {
	short, err := s.connectTo(ctx, []string{server}, time.Millisecond)
	if err != nil {
		return survey{}, err
	}
	short.Close(true)
	found, err := s.describe(ctx, server)
	found.shortest = short.granted()
	return found, cmp.Or(err, found.unlisted)
}

// describe is surveyServer without the shortest time-out.
func (s *Store) describe(ctx context.Context, server string) (survey, error) {
	long, err := s.connectTo(ctx, []string{server}, longestSession)
	if err != nil {
		return survey{}, err
	}
	defer long.Close(true)
	return long.describe(ctx, server)
}

// describe asks the server that this session is on.
func (c *conn) describe(ctx context.Context, server string) (survey, error) {
	return call(ctx, c, func() (survey, error) {
		found := survey{server: server, longest: c.granted()}
		if _, err := c.zk.Sync(c.store.root); err != nil {
			return found, err
		}
		exists, marker, err := c.zk.Exists(c.store.marker())
		if exists {
			found.marker = marker
		}
		config, _, configErr := c.zk.Get("/zookeeper/config")
		if found.members, found.unlisted = string(config), configErr; found.members != "" {
			found.tick = c.store.askTick(ctx, server)
		}
		return found, err
	})
}

// askTick uses the command "conf", which servers refuse by default.
func (s *Store) askTick(ctx context.Context, server string) time.Duration {
	conn, err := s.dial(ctx, server, surveyTime, false)
	if err != nil {
		return 0
	}
	defer func() { _ = conn.Close() }()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	_, _ = io.WriteString(conn, "conf") // a failure leaves the reply empty
	reply, _ := io.ReadAll(io.LimitReader(conn, 64<<10))
	_, rest, _ := strings.Cut(string(reply), "tickTime=")
	var ms int64
	_, _ = fmt.Sscanf(rest, "%d", &ms)
	return time.Duration(ms) * time.Millisecond
}

// judge approves only if every server has answered. A risk needs just some.
func judge(check string, surveys []survey, missing error, verdict func([]survey) driver.Finding) (f driver.Finding) {
	if len(surveys) > 0 {
		f = verdict(surveys)
	}
	if missing != nil && f.Verdict != driver.Risk {
		f = finding.Unknown(strings.ReplaceAll(missing.Error(), "\n", "; "))
	}
	return finding.Of(check, f)
}

func judgeEnsemble(surveys []survey) driver.Finding {
	first := surveys[0]
	for _, v := range surveys[1:] {
		switch both := first.server + " and " + v.server; {
		case v.members == "" || first.members == "":
			return finding.Risk(both+" are not members of one ensemble, so each can grant the same lock", "name the servers of one ensemble only, and each once")
		case v.members != first.members: // as when each knows itself as 0.0.0.0
			return finding.Unknown(both + " list different members; check that they are one ensemble")
		}
	}
	return finding.OK("the servers list the same members")
}

func judgeTimeouts(surveys []survey) driver.Finding {
	first := surveys[0]
	for _, v := range surveys[1:] {
		if v.shortest != first.shortest || v.longest != first.longest {
			return finding.Risk(fmt.Sprintf("%v to %v on %s, but %v to %v on %s: a client that has not seen both can outlast its session",
				first.shortest, first.longest, first.server, v.shortest, v.longest, v.server),
				"give all servers the same tickTime, minSessionTimeout and maxSessionTimeout")
		}
	}
	return finding.OK(fmt.Sprintf("%v to %v: a TTL outside that range counts as its nearer end", first.shortest, first.longest))
}

func judgeTick(surveys []survey) driver.Finding {
	f := finding.OK("short enough for the shortest session")
	for _, v := range surveys {
		switch {
		case v.members == "": // a lone server hears its clients at once
		case v.tick == 0:
			f = finding.Unknown(fmt.Sprintf("%s does not answer the command conf; check that tickTime is at most %v", v.server, v.shortest/2))
		case v.shortest < 2*v.tick:
			return finding.Risk(fmt.Sprintf("%v on %s, with sessions from %v: one can end before its holder is told", v.tick, v.server, v.shortest),
				"set minSessionTimeout to twice tickTime or more")
		}
	}
	return f
}
