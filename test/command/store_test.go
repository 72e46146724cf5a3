//go:build unix

package command_test

import (
	"strings"
	"testing"

	"github.com/baton/baton/internal/testing/sqliteserver"
	"github.com/baton/baton/internal/testing/testserver"
)

func TestStoreFromAFile(t *testing.T) {
	t.Parallel()
	store := sqliteserver.Start(t).URL()
	newHost(t, store).hold("x")
	try := func(flags ...string) []string { return sh("true", append(flags, "-n", "x")...) }

	h := newHost(t, "local")
	file := h.write("url", "\ufeff"+store+"\r\n\n", 0o600)
	h.run(exitBusy, try("--store-file", file)...)
	h.run(exitUsage, try("--store-file", file, "--store", "local")...).says("not both")
	for _, content := range []string{"", " \n", store + "\n" + store} {
		h.run(exitUsage, try("--store-file", h.write("bad", content, 0o600))...).says("one line")
	}
	h.run(exitUsage, try("--store-file", "/dev/zero")...).says("one line")
	h.run(exitUsage, try("--store-file", "")...).says("no such file")
	h.env = append(h.env, "BATON_STORE_FILE="+file)
	h.run(exitUsage, try()...).says("not both")
	h.run(0, try("--store", "local")...)
	h.env = append(h.env, "BATON_STORE=")
	h.run(exitBusy, try()...)
	h.env = append(h.env, "BATON_STORE_FILE=redis://:hunter2@localhost")
	if p := h.run(exitUsage, try()...); strings.Contains(p.stderr.String(), "hunter2") {
		t.Errorf("got %q", &p.stderr)
	}
}

func TestNestedRunUsesTheOuterStore(t *testing.T) {
	t.Parallel()
	store := sqliteserver.Start(t).URL()
	newHost(t, store).hold("b")
	h := newHost(t, "")
	h.run(exitBusy, sh("baton run a -- baton run -n b -- true", "--store", store, "a")...).says(`lock "b": busy`)
	h.run(0, sh("baton run --store local a -- baton run -n b -- true", "--store", store, "a")...).prints("")

	// The URL may have a password. A run that starts too late must not guess it.
	env := h.run(0, "run", "--store", store, "a", "--", "env").stdout.String()
	if strings.Contains(env, store) {
		t.Errorf("the URL is in the environment:\n%s", env)
	}
	h.env = strings.Split(strings.TrimSpace(env), "\n")
	h.run(exitUsage, "run", "-n", "b", "--", "true").says("enclosing run has ended", "--store")
}

func TestNoMessageShowsAPassword(t *testing.T) {
	t.Parallel()
	h := newHost(t, "local")
	down := testserver.Addr(t)
	ip, port, _ := strings.Cut(down, ":")
	for _, address := range []string{
		"redis://:hunter2@" + down,
		`Redis://u:a "b\ @/=hunter2@` + down,
		"u:hunter2@tcp(" + down + ")/db",
		"jdbc:mysql://" + down + "/db?user=u&password=a&hunter2",
		"redis+sentinel://[::1]:" + port + "x/m?sentinel_password=hunter2",
		"s3://locks?endpoint=http://u:/hunter2@" + down,
		"postgres://" + down + "/db?password=hunter2",
		"host=" + ip + " port=" + port + " Password = 'a hunter2'",
	} {
		for _, args := range [][]string{
			{address}, {"help", address}, {"completion", "bash", address}, {"break", address},
			{"ls", "--" + address}, {"ls", "-store=" + address}, {"ls", "--json=" + address},
			{"doctor", "--json", "--store", address}, {"release", address},
			{"run", "x", "--", address}, sh("true", "--log", address+"/no/folder", "x"),
		} {
			p := h.start(args...)
			p.wait()
			if out := p.stdout.String() + p.stderr.String(); out == "" || strings.Contains(out, "hunter2") {
				t.Errorf("%q printed %q", args, out)
			}
		}
	}
}
