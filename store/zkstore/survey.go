package zkstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/baton/baton/driver"
)

// surveyTime is how long one server may take to show its settings.
const surveyTime = 5 * time.Second

// A survey is what one server shows of its settings.
type survey struct {
	server            string
	members           string        // of its ensemble; empty for a lone server
	shortest, longest time.Duration // session time-outs
	tick              time.Duration // zero if it does not tell
}

// survey returns the settings of the servers that answer, and why others do not.
func (s *Store) survey(ctx context.Context) ([]survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	servers := slices.Compact(slices.Sorted(slices.Values(s.servers)))
	surveys, errs := make([]survey, len(servers)), make([]error, len(servers))
	var all sync.WaitGroup
	for i, server := range servers {
		all.Go(func() {
			if found, err := s.surveyServer(ctx, server); err != nil {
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
	long, err := s.connectTo(ctx, []string{server}, 24*time.Hour)
	if err != nil {
		return survey{}, err
	}
	defer long.Close(true)
	members, err := call(ctx, long, func() ([]byte, error) {
		config, _, err := long.zk.Get("/zookeeper/config")
		return config, err
	})
	return survey{server, string(members), short.Timeout(), long.Timeout(), s.askTick(ctx, server)}, err
}

// askTick uses the command "conf", which servers refuse by default.
func (s *Store) askTick(ctx context.Context, server string) time.Duration {
	conn, err := s.dial(ctx, server, surveyTime)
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
		f = driver.Finding{Verdict: driver.Unknown, Detail: strings.ReplaceAll(missing.Error(), "\n", "; ")}
	}
	f.Check = check
	return f
}

func judgeEnsemble(surveys []survey) driver.Finding {
	first := surveys[0]
	for _, v := range surveys[1:] {
		switch {
		case v.members == "" || first.members == "":
			return driver.Finding{
				Verdict: driver.Risk, Fix: "name the servers of one ensemble only, and each once",
				Detail: fmt.Sprintf("%s and %s are not members of one ensemble, so each can grant the same lock", first.server, v.server),
			}
		case v.members != first.members: // as when each knows itself as 0.0.0.0
			return driver.Finding{
				Verdict: driver.Unknown,
				Detail:  fmt.Sprintf("%s and %s list different members; check that they are one ensemble", first.server, v.server),
			}
		}
	}
	return driver.Finding{Verdict: driver.OK, Detail: "the servers list the same members"}
}

func judgeTimeouts(surveys []survey) driver.Finding {
	first := surveys[0]
	for _, v := range surveys[1:] {
		if v.shortest != first.shortest || v.longest != first.longest {
			return driver.Finding{
				Verdict: driver.Risk, Fix: "give all servers the same tickTime, minSessionTimeout and maxSessionTimeout",
				Detail: fmt.Sprintf("%v to %v on %s, but %v to %v on %s: a session can end before its holder is told",
					first.shortest, first.longest, first.server, v.shortest, v.longest, v.server),
			}
		}
	}
	return driver.Finding{
		Verdict: driver.OK,
		Detail:  fmt.Sprintf("%v to %v: a TTL outside that range counts as its nearer end", first.shortest, first.longest),
	}
}

func judgeTick(surveys []survey) driver.Finding {
	f := driver.Finding{Verdict: driver.OK, Detail: "short enough for the shortest session"}
	for _, v := range surveys {
		switch {
		case v.members == "": // a lone server hears its clients at once
		case v.tick == 0:
			f = driver.Finding{
				Verdict: driver.Unknown,
				Detail:  fmt.Sprintf("%s does not answer the command conf; check that tickTime is at most %v", v.server, v.shortest/2),
			}
		case v.shortest < 2*v.tick:
			return driver.Finding{
				Verdict: driver.Risk, Fix: "set minSessionTimeout to twice tickTime or more",
				Detail: fmt.Sprintf("%v on %s, with sessions from %v: one can end before its holder is told", v.tick, v.server, v.shortest),
			}
		}
	}
	return f
}
