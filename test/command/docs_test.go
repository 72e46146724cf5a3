//go:build unix

package command_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

const shellBlock = "(?s)```sh\n(.*?)```"

// The examples run on the local store, with scripts that only note their runs.
func TestManualExamples(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	pools, err := os.ReadFile("../../docs/pools.md")
	if err != nil {
		t.Fatal(err)
	}
	page = append(page, pools...)
	for kind, pattern := range map[string]string{
		"shell":   shellBlock,
		"cron":    `(?m)^(?:[0-9*]+ ){5}(.*)`,
		"systemd": `(?m)^ExecStart=(.*)`,
	} {
		examples := regexp.MustCompile(pattern).FindAllStringSubmatch(string(page), -1)
		if len(examples) == 0 {
			t.Errorf("no %s example", kind)
		}
		for _, example := range examples {
			h := newHost(t, "local")
			script := strings.NewReplacer("/usr/local/bin/baton", "baton", "/usr/local/bin/", "./").Replace(example[1])
			want := ""
			for _, name := range regexp.MustCompile(`\./\w+\.sh`).FindAllString(script, -1) {
				h.write(name, "#!/bin/sh\necho $0 >> log\n", 0o700)
				want += name + "\n"
			}
			p := h.launch(h.program("sh", "-ec", script)).expect(0)
			messages := strings.Count(script, "baton break ") // it alone says what it did
			if got := h.read("log"); got != want || strings.Count(p.stderr.String(), "\n") != messages {
				t.Errorf("%s\nran %q, want %q; stderr %q", script, got, want, &p.stderr)
			}
		}
	}
}
