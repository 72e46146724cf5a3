package zkstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/finding"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	surveys, err := s.survey(ctx, s.surveyServer)
	return []driver.Finding{
		s.examine(ctx, "servers", (*conn).examineServers),
		s.examine(ctx, "rights", (*conn).examineRights),
		judge("ensemble", surveys, err, judgeEnsemble),
		judge("session time-outs", surveys, err, judgeTimeouts),
		judge("tick", surveys, err, judgeTick),
	}
}

func (s *Store) examine(ctx context.Context, check string, run func(*conn) (driver.Finding, error)) (f driver.Finding) {
	err := s.pool.With(ctx, func(c *conn) (err error) {
		f, err = call(ctx, c, func() (driver.Finding, error) { return run(c) })
		return err
	})
	if err != nil {
		f = finding.Unknown(err.Error())
	}
	return finding.Of(check, f)
}

func (c *conn) examineServers() (driver.Finding, error) {
	config, _, err := c.zk.Get("/zookeeper/config")
	voters := max(1, strings.Count(string(config), ":participant")) // a lone server has no list
	return finding.Voters(voters, "run an ensemble of three or five servers"), err
}

func (c *conn) examineRights() (driver.Finding, error) {
	acl, _, err := c.zk.GetACL(c.store.root)
	if errors.Is(err, zk.ErrNoNode) {
		acl, err = c.store.acl, nil
	}
	if slices.ContainsFunc(acl, func(a zk.ACL) bool { return a.Scheme == "world" && a.Perms&^zk.PermRead != 0 }) {
		return finding.Risk(fmt.Sprintf("any client may change %q, and so break locks", c.store.root),
			"put a user and password in the URL, and give only that user rights to the root"), err
	}
	return finding.OK(fmt.Sprintf("not everyone may change %q", c.store.root)), err
}
