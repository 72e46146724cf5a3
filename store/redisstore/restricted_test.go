package redisstore_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/redis/redisconn"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/redisserver"
)

// mustBeRefused wants the cause both from Lock and from the check of that name.
func mustBeRefused(t *testing.T, url, check, cause string) {
	t.Helper()
	d := openDriver(t, url)
	_, err := newLocker(t, d).Lock(locktest.Context(t), "x", baton.Wait(3*time.Second))
	if !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: Lock = %v, want a refusal with %q", url, err, cause)
	}
	findings := d.Examine(locktest.Context(t))
	if !slices.ContainsFunc(findings, func(f driver.Finding) bool {
		return f.Check == check && f.Verdict == driver.Risk && strings.Contains(f.Detail+f.Fix, cause)
	}) {
		t.Errorf("%s: no risk in %s names %q: %+v", url, check, cause, findings)
	}
}

func TestAServerWithAReplicaAndNoWaitNamesTheWayOut(t *testing.T) {
	t.Parallel()
	server := redisserver.Start(t, "--rename-command", "wait", "")
	addReplica(t, server)
	mustBeRefused(t, server.URL(), "replicas", "replicas=0")
	mustBeRefused(t, server.URL()+"&replicas=1&layout=plain", "replicas", "replicas=0")
	handOver(t, server.URL()+"&replicas=0")
	for _, f := range openDriver(t, server.URL()+"&replicas=0").Examine(locktest.Context(t)) {
		if strings.Contains(f.Fix, "replicas=1") {
			t.Errorf("the advice cannot work: %+v", f)
		}
	}
}

func TestAServerThatCannotRunTheScriptsIsRefused(t *testing.T) {
	t.Parallel()
	for missing, cause := range map[string]string{"time": "TIME", "eval": "Lua scripts", "evalsha": "Lua scripts"} {
		t.Run(missing, func(t *testing.T) {
			t.Parallel()
			url := redisserver.Start(t, "--rename-command", missing, "").URL()
			for _, layout := range layouts {
				mustBeRefused(t, url+"&replicas=0"+layout, "scripts", cause)
			}
		})
	}
}

// These servers cannot be installed, so Redis is made to send their words.
func TestOtherServersErrorsAreToldFromOutages(t *testing.T) {
	t.Parallel()
	client := redisserver.Client(t, redisserver.Start(t).Nodes[0])
	classify := func(text string) error {
		return redisconn.Classify(client.Eval(locktest.Context(t), "return {err = ARGV[1]}", nil, text).Err())
	}
	for text, want := range map[string]string{
		"ERR Error running script (call to f_1): @user_script:9: Write commands not allowed after non deterministic commands": "before version 5",
		"ERR unknown command `evalsha`, with args beginning with: `1`":                                                        "Lua scripts",
		"ERR command eval not support for normal user":                                                                        "not support",
		"ERR bad lua script for redis cluster, all the keys that the script uses should be passed using the KEYS array":       "script_check_enable",
	} {
		if err := classify(text); !errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
	for _, text := range []string{"ERR eval/evalsha command keys must be in same slot", "ERR 'EVALSHA' command keys must in same slot"} {
		if err := classify(text); !errors.Is(err, redisconn.ErrCrossSlot) {
			t.Errorf("%s: got %v", text, err)
		}
	}
	for _, text := range []string{"OOM command not allowed when used memory > 'maxmemory'.", "READONLY You can't write against a read only replica."} {
		if err := classify(text); errors.Is(err, driver.ErrRefused) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestEveryLayoutWorksOnAClusterBehindOneAddress(t *testing.T) {
	t.Parallel()
	url := redisserver.OneNodeCluster(t).URL()
	for _, layout := range layouts {
		useEverything(t, url+"&replicas=0"+layout, "x")
	}
}
