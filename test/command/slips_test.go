//go:build unix

package command_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/sqliteserver"
)

func TestAStoreVariableThatIsEmptyIsRefused(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"BATON_STORE=", "BATON_STORE= \r", "BATON_STORE_FILE="} {
		h := newHost(t, "")
		h.env = append(h.env, setting)
		variable, _, _ := strings.Cut(setting, "=")
		for _, args := range [][]string{sh("echo > ran", "x"), {"hold", "x"}, {"acquire", "--ttl", "1h", "x"}, {"ls"}, {"break", "x"}, {"doctor"}} {
			h.run(exitUsage, args...).says(variable + " is set but empty")
		}
		if h.read("ran") != "" || h.read(".local/state/baton/locks.db") != "" {
			t.Errorf("with %q the local store was used", setting)
		}
		h.run(0, sh("echo ran", "--store", "local", "x")...).prints("ran\n")
	}
}

func TestAFlagWithTwoValuesOrNoneIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	other := sqliteserver.Start(t).URL()
	first, second := h.acquire("--ttl", "1h", "a"), h.acquire("--ttl", "1h", "b")
	proxy := func(flags ...string) []string {
		return append([]string{"proxy", "--listen", "127.0.0.1:0", "--upstream", "http://127.0.0.1:1", "--caller", "none"}, flags...)
	}
	for says, args := range map[string][]string{
		"--store is given twice":        append([]string{"--store", other}, sh("echo > ran", "--store", "local", "x")...),
		"--held is given twice":         sh("echo > ran", "--held", first, "--held", second),
		"--limit is given twice":        sh("echo > ran", "--limit", "1", "--limit", "5", "x"),
		"--token is given twice":        {"break", "a", "--token", "1", "--token", "2"},
		"--caller is given twice":       proxy("--caller", "cookie:id"),
		"value of --owner is missing":   sh("echo > ran", "--owner", "-n", "x"),
		"value of --log is missing":     sh("echo > ran", "--log", "--shared", "x"),
		"--scope is empty":              proxy("--scope", ""),
		"--responses is empty":          proxy("--responses", ""),
		`--scope "shop\r" has a contro`: proxy("--scope", "shop\r"),
	} {
		p := h.run(exitUsage, args...)
		if p.says(says); strings.Contains(p.stderr.String(), second) || h.read("ran") != "" {
			t.Errorf("%q ran, or showed a handle", args)
		}
	}
	h.run(0, sh("echo ran", "--store", other, "--store", other, "-w", "60", "-w", "2m", "x")...).prints("ran\n")
}

func TestANameFromAnEnvFileIsRefusedButCanBeReached(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.hold("deploy")
	for name, says := range map[string]string{
		"deploy\r": "control character", "de\tploy": "control character", "deploy ": "white space",
		"\u00a0deploy": "white space", "\ufeffdeploy": "white space", `"deploy"`: "quotes", "'deploy'": "quotes",
	} {
		for _, args := range [][]string{sh("echo > ran", name), sh("echo > ran", "a", name), {"hold", name}, {"acquire", "--ttl", "1h", name}} {
			h.run(exitUsage, args...).says(says)
		}
	}
	h.lock("deploy\r")
	if claims := h.claims("deploy\r"); len(claims) != 1 || h.read("ran") != "" {
		t.Fatalf("claims %+v, ran %q", claims, h.read("ran"))
	}
	h.run(0, "break", "--force", "deploy\r").says("removed")
	h.expectFree("deploy\r")
}

func TestAForgottenDashIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	h.script("kubectl", "")
	h.env = append(h.env, h.env[0]+":"+h.dir)
	for _, program := range []string{"kubectl", "./kubectl"} {
		names := []string{"migrate", program, "exec", "db-0"}
		h.run(exitUsage, sh("echo > ran", names...)...).says(`"baton run migrate -- `+program+` ..."`, `"baton run migrate migrate `+program+` ..."`)
		h.run(0, sh("baton ls | grep -c holding", slices.Insert(names, 0, "migrate")...)...).prints("4\n")
	}
	h.run(0, sh("true", "migrate", "kubectl")...).prints("")
	if h.read("ran") != "" {
		t.Error("the tail ran")
	}
}
