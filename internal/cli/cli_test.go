package cli_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/cli"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// The test binary stands in for the command, so every test drives a real process.
func TestMain(m *testing.M) {
	if os.Getenv("REIN_TEST_MAIN") != "" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

// A user has a home, a current folder, and a fake provider.
type user struct {
	t         *testing.T
	home, dir string
	env       []string
	stdin     string
	model     *llmtest.Model
	server    *llmtest.Server
}

func newUser(t *testing.T, model *llmtest.Model) *user {
	t.Helper()
	u := &user{t: t, home: t.TempDir(), dir: t.TempDir(), model: model, server: llmtest.NewServer(t, model)}
	u.env = []string{"REIN_MODEL=compatible/test", "REIN_BASE_URL=" + u.server.URL}
	return u
}

func (u *user) command(args ...string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.CommandContext(u.t.Context(), self, args...)
	cmd.Dir, cmd.Stdin = u.dir, strings.NewReader(u.stdin)
	cmd.Env = append([]string{
		"REIN_TEST_MAIN=1", "GORACE=atexit_sleep_ms=0", "GOCOVERDIR=" + os.Getenv("GOCOVERDIR"),
		"PATH=" + os.Getenv("PATH"), "HOME=" + u.home, "REIN_HOME=" + filepath.Join(u.home, "rein"),
	}, u.env...)
	return cmd
}

type outcome struct {
	t              *testing.T
	stdout, stderr string
}

// rein runs the command, which must exit with this status.
func (u *user) rein(status int, args ...string) outcome {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		u.t.Fatalf("rein %q: %v, want status %d\n%s%s", args, err, status, &stdout, &stderr)
	}
	return outcome{u.t, stdout.String(), stderr.String()}
}

// events reads the output of --json.
func (o outcome) events() (events []rein.Event) {
	o.t.Helper()
	for line := range strings.Lines(o.stdout) {
		ev, err := rein.ParseEvent([]byte(line))
		if err != nil {
			o.t.Fatalf("%v in %q", err, line)
		}
		events = append(events, ev)
	}
	return events
}

func (o outcome) end() *rein.End {
	o.t.Helper()
	events := o.events()
	return events[len(events)-1].(*rein.End)
}

func (u *user) write(name, content string) {
	u.t.Helper()
	path := filepath.Join(u.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		u.t.Fatal(err)
	} else if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		u.t.Fatal(err)
	}
}

func (u *user) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(u.dir, name))
	return string(data)
}

// lastSent returns the JSON of the last message that the model was sent.
func (u *user) lastSent() string {
	requests := u.model.Requests()
	messages := requests[len(requests)-1].Messages
	data, _ := json.Marshal(messages[len(messages)-1])
	return string(data)
}

func shellCall(command string) llmtest.Turn {
	args, _ := json.Marshal(map[string]string{"command": command})
	return llmtest.Call("shell", string(args))
}

func toolResults(req *llm.Request) (found []*llm.Result) {
	for _, m := range req.Messages {
		for _, p := range m.Parts {
			if p.Result != nil {
				found = append(found, p.Result)
			}
		}
	}
	return found
}

func has(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%.2000s", want, text)
		}
	}
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, s := range unwanted {
		if strings.Contains(text, s) {
			t.Errorf("%q is in:\n%.2000s", s, text)
		}
	}
}

func is[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %#v, want %#v", what, got, want)
	}
}
