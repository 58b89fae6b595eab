package repotest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rein/rein/internal/testenv"
)

// pages returns the text of the README and the manual, by path.
func pages(t *testing.T) map[string]string {
	top, _ := filepath.Glob(filepath.Join(testenv.Root(), "*.md"))
	manual, _ := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	all := map[string]string{}
	for _, path := range append(top, manual...) {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all[path] = string(data)
	}
	return all
}

var codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")

func TestGoSnippetsCompile(t *testing.T) {
	// Each snippet is laid over the module that has its imports, as a package of its own.
	dir, overlays := t.TempDir(), map[string]map[string]string{".": {}, "llm/fantasy": {}, "temporal": {}}
	for path, text := range pages(t) {
		for i, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			if block[1] != "go" {
				continue
			}
			name, home := fmt.Sprint(strings.TrimSuffix(filepath.Base(path), ".md"), i), "."
			for nested := range overlays {
				if strings.Contains(block[2], module+"/"+nested+`"`) {
					home = nested
				}
			}
			file := filepath.Join(dir, name+".go")
			if err := os.WriteFile(file, []byte(block[2]), 0o600); err != nil {
				t.Fatal(err)
			}
			overlays[home][filepath.Join(testenv.Root(), home, "snippets", name, "snippet.go")] = file
		}
	}
	if len(overlays["."]) == 0 {
		t.Fatal("no snippets were found")
	}
	for home, files := range overlays {
		if len(files) == 0 {
			continue
		}
		overlay, _ := json.Marshal(map[string]any{"Replace": files})
		if err := os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600); err != nil {
			t.Fatal(err)
		}
		goCommand(t, "list", "-C", home, "-export", "-overlay", filepath.Join(dir, "overlay.json"), "./snippets/...")
	}
}

func TestLinksLeadSomewhereAndTheReadmeListsEveryPage(t *testing.T) {
	all := pages(t)
	readme := all[filepath.Join(testenv.Root(), "README.md")]
	for path, text := range all {
		for _, link := range regexp.MustCompile(`\]\(([^):#\s]+)(#[^)]*)?\)`).FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s links to %s, which does not exist", filepath.Base(path), link[1])
			}
		}
		if name := filepath.Base(path); name != "README.md" && !strings.Contains(readme, name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
	first, err := os.ReadFile(filepath.Join(testenv.Root(), "examples", "first", "main.go"))
	if _, code, _ := strings.Cut(string(first), "\n"); err != nil || !strings.Contains(readme, code) {
		t.Error("the README's first agent differs from examples/first")
	}
}
