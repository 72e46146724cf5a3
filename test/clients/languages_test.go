//go:build unix

package clients

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/baton/baton/internal/testing/testserver"
)

// A language is a way to run an actor.
type language struct {
	name   string
	client *client
	actor  []string // the command, in the client's folder
}

var languages = []language{
	{"java", javaClient, []string{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", "baton.jar:.", "Actor"}},
	{"node", nodeClient, []string{"node", "actor.mjs"}},
	{"python", pythonClient, []string{"venv/bin/python", "actor.py"}},
	{"asyncio", pythonClient, []string{"venv/bin/python", "actor.py", "--async"}},
}

// A client is installed with its actor in a folder outside the checkout, from a package that is built here.
type client struct {
	needs  string // a program
	script string // runs in the folder, with the checkout in $ROOT

	once sync.Once
	dir  string
	err  error
}

var javaClient = &client{needs: "javac", script: `
	"$ROOT/clients/java/build.sh" .
	javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -Xlint:all -Werror -cp baton.jar -d . "$ROOT/test/clients/testdata/Actor.java"`}

var nodeClient = &client{needs: "npm", script: `
	export npm_config_cache="$PWD/cache" npm_config_update_notifier=false
	npm pack --offline "$ROOT/clients/node"
	echo '{"private": true}' >package.json
	npm install --offline --no-audit --no-fund ./baton-lock-*.tgz
	cp "$ROOT/test/clients/testdata/actor.mjs" .`}

// The wheel is built from a copy, since setuptools writes beside the source.
var pythonClient = &client{needs: "/usr/bin/python3", script: `
	export PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
	cp -R "$ROOT/clients/python" source
	/usr/bin/python3 -m pip wheel --no-build-isolation ./source
	rm -r source
	/usr/bin/python3 -m venv --without-pip venv
	/usr/bin/python3 -m pip --python venv/bin/python install ./baton_lock-*.whl
	cp "$ROOT/test/clients/testdata/actor.py" .`}

// install returns the client's folder.
func (c *client) install(t *testing.T) string {
	t.Helper()
	testserver.Program(t, c.needs)
	c.once.Do(func() {
		if c.dir, c.err = os.MkdirTemp(workDir, ""); c.err == nil {
			c.err = shell(c.dir, c.script)
		}
	})
	if c.err != nil {
		t.Fatal(c.err)
	}
	return c.dir
}

// shell runs a script in a folder, with the checkout in $ROOT.
func shell(dir, script string) error {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "ROOT="+testserver.Root())
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s\n%w\n%s", script, err, out)
	}
	return nil
}

// workDir has the clients' folders and the real command.
var workDir string

// TestMain puts a script named baton first on the PATH. It notes its process ID in $SERVER_PID, and becomes the command.
func TestMain(m *testing.M) {
	var err error
	if workDir, err = os.MkdirTemp("", "baton-clients-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(workDir) }()
	err = shell(workDir, `
		go build -C "$ROOT" -buildvcs=false -ldflags '-s -w' -o "$PWD/real/" ./cmd/baton
		mkdir bin
		printf '#!/bin/sh\necho $$ >"${SERVER_PID:-/dev/null}"\nexec "%s/real/baton" "$@"\n' "$PWD" >bin/baton
		chmod +x bin/baton`)
	if err == nil {
		err = os.Setenv("PATH", filepath.Join(workDir, "bin")+":"+os.Getenv("PATH"))
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}
