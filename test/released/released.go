// Package released builds programs from the released commit, which it takes from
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
const Commit = "47bc38c0ebd2daaeb50cc9a92d8219e1820ee09f"

// Command builds the released baton command in dir, and returns its path.
func Command(dir string) (string, error) {
	return build(filepath.Join(dir, "baton-released"), func(string) (string, error) { return "./cmd/baton", nil })
}

// Program builds the main package in the directory source against the released
// commit, and returns the program's path in dir. The package can import what the
// released module has or requires, and nothing of today's tree.
func Program(dir, source string) (string, error) {
	return build(filepath.Join(dir, filepath.Base(source)+"-released"), func(tree string) (string, error) {
		return "./program", os.CopyFS(filepath.Join(tree, "program"), os.DirFS(source))
	})
}

// Extract writes the released commit's files into the directory tree.
func Extract(tree string) error {
	root, err := output("", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return err
	}
	archive := filepath.Join(tree, "released.tar")
	if _, err := output(root, "git", "archive", "--output", archive, Commit); err != nil {
		return fmt.Errorf("the released commit must be in the history (try git fetch --unshallow): %w", err)
	}
	if _, err := output(tree, "tar", "-xf", archive); err != nil {
		return err
	}
	return os.Remove(archive)
}

// build compiles the package that prepare names in a copy of the released tree.
func build(program string, prepare func(tree string) (pkg string, err error)) (string, error) {
	program, err := filepath.Abs(program)
	if err != nil {
		return "", err
	}
	tree, err := os.MkdirTemp("", "baton-released-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(tree) }()
	if err := Extract(tree); err != nil {
		return "", err
	}
	pkg, err := prepare(tree)
	if err != nil {
		return "", err
	}
	_, err = output(tree, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, pkg)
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
