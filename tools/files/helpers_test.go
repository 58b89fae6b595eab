package files_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/files"
	"github.com/rein/rein/tools/internal/tooltest"
)

type (
	args = tooltest.Args
	tree = map[string]string
)

// agentIn works in a folder of the user's own. Its rules keep it from asking on a machine that can't confine.
func agentIn(t testing.TB, dir string) rein.Agent {
	return rein.Agent{
		Tools: []rein.Toolset{files.Toolset{}}, Sandbox: &local.Provider{Root: t.TempDir(), Dir: dir},
		Policy: rein.Policy{Allow: []string{"write", "edit"}},
	}
}

func open(t testing.TB, content tree) (*tooltest.Driver, string) {
	dir := tooltest.Tree(t, content)
	return tooltest.Open(t, agentIn(t, dir), nil), dir
}

func put(t testing.TB, dir, name, content string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func get(t testing.TB, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func holds(t testing.TB, dir, name, want string) {
	t.Helper()
	if got := get(t, dir, name); got != want {
		t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

// utf16 encodes text below U+10000 as Notepad does.
func utf16(text string) string {
	out := []byte("\xff\xfe")
	for _, r := range text {
		out = append(out, byte(r), byte(r>>8))
	}
	return string(out)
}
