package examples_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
)

var (
	say  = llmtest.Say
	call = llmtest.Call

	// binary holds every example, and runs the one that its first argument names.
	binary string
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "examples")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "all.exe")
	if err := build(dir); err != nil {
		panic(err)
	}
	m.Run()
}

// build links once for all the programs: an overlay turns each into a package, and adds a main that picks one.
func build(dir string) error {
	programs, _ := filepath.Glob("*/main.go")
	sources, imports, mains := map[string]string{}, "", ""
	for _, path := range programs {
		code, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		name := filepath.Dir(path)
		sources[path] = strings.Replace(string(code), "package main", "package "+name, 1) + "var Main = main\n"
		imports += fmt.Sprintf("import %q\n", "github.com/rein/rein/examples/"+name)
		mains += fmt.Sprintf("%q: %s.Main, ", name, name)
	}
	sources["all/main.go"] = "package main\nimport \"os\"\n" + imports + "func main() { os.Args = os.Args[1:]; map[string]func(){" + mains + "}[os.Args[0]]() }\n"
	replace := map[string]string{}
	for path, code := range sources {
		replace[path] = filepath.Join(dir, filepath.Dir(path)+".go")
		if err := os.WriteFile(replace[path], []byte(code), 0o600); err != nil {
			return err
		}
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace})
	if err := os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600); err != nil {
		return err
	}
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary, "./all").CombinedOutput(); err != nil {
		return fmt.Errorf("building the examples: %w\n%s", err, out)
	}
	return nil
}

// A trial is one run of an example, with none of this machine's keys.
type trial struct {
	model      *llmtest.Model
	env        []string
	dir, stdin string
	status     int // the exit status to expect

	stdout, stderr string
}

func (tr trial) run(t *testing.T, args ...string) trial {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir()}
	if tr.model != nil {
		cmd.Env = append(cmd.Env, "ANTHROPIC_API_KEY=any", "ANTHROPIC_BASE_URL="+strings.TrimSuffix(llmtest.NewServer(t, tr.model).URL, "/v1"))
	}
	var stdout, stderr strings.Builder
	cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Env, tr.env...), tr.dir, strings.NewReader(tr.stdin), &stdout, &stderr
	err := cmd.Run()
	tr.stdout, tr.stderr = stdout.String(), stderr.String()
	if cmd.ProcessState.ExitCode() != tr.status {
		t.Fatalf("%v, want status %d\n%s%s", err, tr.status, tr.stdout, tr.stderr)
	}
	return tr
}

// results returns the tool results in a request, with a failure marked "error: ".
func results(req *llm.Request) (texts []string) {
	for _, message := range req.Messages {
		for _, part := range message.Parts {
			if r := part.Result; r != nil && r.IsError {
				texts = append(texts, "error: "+r.Text)
			} else if r != nil {
				texts = append(texts, r.Text)
			}
		}
	}
	return texts
}

// saw checks each result that the model was last sent against a regular expression.
func (tr trial) saw(t *testing.T, patterns ...string) {
	t.Helper()
	requests := tr.model.Requests()
	got := results(requests[len(requests)-1])
	if len(got) != len(patterns) {
		t.Fatalf("the model saw %d results, want %d: %q", len(got), len(patterns), got)
	}
	for i, pattern := range patterns {
		matches(t, got[i], pattern)
	}
}

func matches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?s)" + pattern).MatchString(text) {
		t.Errorf("got %q, want a match of %q", text, pattern)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// folder makes a folder from pairs of a name and its content.
func folder(t *testing.T, pairs ...string) string {
	dir := t.TempDir()
	for pair := range slices.Chunk(pairs, 2) {
		if err := os.WriteFile(filepath.Join(dir, pair[0]), []byte(pair[1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// needsPython ends a test that could not run this code in a confined sandbox.
func needsPython(t *testing.T, code string) {
	if err := exec.Command("/usr/bin/python3", "-c", code).Run(); err != nil {
		testenv.Missing(t, "this test needs /usr/bin/python3 to run %q", code)
	}
	if _, err := (&local.Provider{Root: t.TempDir()}).Detect(); err != nil {
		testenv.Missing(t, "this test needs a sandbox that confines: %v", err)
	}
}

func python(code string) llmtest.Turn {
	args, _ := json.Marshal(map[string]string{"command": "python3 - <<'END'\n" + code + "\nEND"})
	return call("shell", string(args))
}

// brave returns the variables for a search service that has one page.
func brave(t *testing.T) []string {
	return []string{"BRAVE_API_KEY=any", "BRAVE_BASE_URL=" + serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"web":{"results":[{"title":"Census","url":"https://stats.test/","description":"In thousands: 376, 384, 389"}]}}`)
	})}
}
