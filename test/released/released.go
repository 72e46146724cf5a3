// Package released builds programs from released commits, which it takes from
// the git history, so that tests can run them beside today's code.
package released

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Commit is the release whose API and stored formats must keep working.
// scripts/apicheck.sh reads it from this line.
const Commit = "f467d6f8ea63c1252b1d140cc2ffc1d92567941c"

// First is the oldest release. Its clients need not run beside today's, but what
// they stored must still open.
const First = "47bc38c0ebd2daaeb50cc9a92d8219e1820ee09f"

// Command builds a commit's baton command in dir, and returns its path.
func Command(dir, commit string) (string, error) {
	tree, err := Extract(dir, commit)
	if err != nil {
		return "", err
	}
	return Build(tree, tree, "./cmd/baton")
}

// Program builds the main package in the directory source against a commit, and
// returns the program's path in dir. The package can import what that commit's
// module has or requires, and nothing of today's tree.
func Program(dir, commit, source string) (string, error) {
	tree, err := Extract(dir, commit)
	if err != nil {
		return "", err
	}
	if err := os.CopyFS(filepath.Join(tree, "program"), os.DirFS(source)); err != nil {
		return "", err
	}
	return Build(tree, tree, "./program")
}

// Extract returns a directory in dir that has a commit's files. A later call finds
// them there, so that its build can use what the first has compiled.
func Extract(dir, commit string) (tree string, err error) {
	tree = filepath.Join(dir, commit)
	if _, err := os.Stat(tree); err == nil {
		return tree, nil
	}
	root, err := output("", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return "", err
	}
	archive := tree + ".tar"
	if _, err := output(root, "git", "archive", "--prefix", commit+"/", "--output", archive, commit); err != nil {
		return "", fmt.Errorf("commit %s must be in the history (try git fetch --unshallow): %w", commit, err)
	}
	_, err = output(dir, "tar", "-xf", archive)
	return tree, err
}

// Build compiles the package pkg of the module in tree, and returns the program's path in dir.
func Build(dir, tree, pkg string) (string, error) {
	program := filepath.Join(dir, "bin", filepath.Base(pkg))
	_, err := output(tree, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, pkg)
	return program, err
}

func output(dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
