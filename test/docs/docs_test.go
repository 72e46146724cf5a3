// Package docs_test keeps the README and the pages under docs/ true to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	root    = os.DirFS("../..")
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	link    = regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
	indent  = regexp.MustCompile(`(?m)^[ \t]+`)

	mapRow        = regexp.MustCompile("(?m)^\\| `([^`]+)`")
	oneLineForAll = regexp.MustCompile(`^(internal/testing|examples|test)/`)
)

// files returns the text of the repository's files with an extension, by path.
func files(t *testing.T, ext string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "node_modules"):
			return fs.SkipDir
		case path.Ext(name) == ext:
			text, err := fs.ReadFile(root, name)
			texts[name] = string(text)
			return err
		}
		return nil
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d %s files: %v", len(texts), ext, err)
	}
	return texts
}

func TestEveryGoSnippetIsPartOfACompiledFile(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(indent.ReplaceAllString(text, ""))
	}
	for page, text := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code.String(), indent.ReplaceAllString(block[1], "")) {
				t.Errorf("%s: no Go file has these lines:\n%s", page, block[1])
			}
		}
	}
}

func TestEveryLinkLeadsToAFile(t *testing.T) {
	for page, text := range files(t, ".md") {
		for _, target := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			if _, err := fs.Stat(root, path.Join(path.Dir(page), target[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := files(t, ".md")
	for page := range pages {
		if path.Dir(page) == "docs" && !strings.Contains(pages["README.md"], "("+page+")") {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}

func TestTheDesignPageMapsEveryFolder(t *testing.T) {
	_, table, _ := strings.Cut(files(t, ".md")["docs/design.md"], "## Map")
	mapped := map[string]bool{}
	for _, row := range mapRow.FindAllStringSubmatch(table, -1) {
		mapped[row[1]] = true
		if _, err := fs.Stat(root, row[1]); err != nil {
			t.Error(err)
		}
	}
	for file := range files(t, ".go") {
		folder := path.Dir(file)
		if group := oneLineForAll.FindStringSubmatch(folder); group != nil {
			folder = group[1]
		}
		if !mapped[folder] {
			t.Errorf("the map has no line for %s", folder)
			mapped[folder] = true
		}
	}
}
