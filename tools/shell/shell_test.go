package shell_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/shell"
)

type args = map[string]any

func call(tool string, a args) llmtest.Turn {
	raw, _ := json.Marshal(a)
	return llmtest.Call(tool, string(raw))
}

func sh(command string) llmtest.Turn { return call("shell", args{"command": command}) }

// A rig is an agent with a confined shell in a folder that the test can see.
type rig struct {
	*rein.Agent
	dir string

	mu       sync.Mutex
	ends     []*rein.ToolEnd
	progress string
}

func newRig(t *testing.T, turns ...llmtest.Turn) *rig {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("these tests need a POSIX shell")
	}
	r := &rig{dir: t.TempDir()}
	provider := &local.Provider{Root: t.TempDir(), Dir: r.dir}
	if _, err := provider.Detect(); err != nil {
		testenv.Missing(t, "%v", err)
	}
	r.Agent = &rein.Agent{Model: llmtest.Script(append(turns, llmtest.Say("done"))...), Sandbox: provider, Tools: []rein.Toolset{shell.Toolset{}}}
	return r
}

// run returns the result of a run that completed or paused.
func (r *rig) run(t *testing.T) (res *rein.Result) {
	t.Helper()
	for ev, err := range r.Stream(t.Context(), "go", nil) {
		r.mu.Lock()
		switch ev := ev.(type) {
		case *rein.ToolEnd:
			r.ends = append(r.ends, ev)
		case *rein.Progress:
			r.progress += ev.Text
		case *rein.End:
			res = &ev.Result
		}
		r.mu.Unlock()
		if err != nil && (res == nil || len(res.Pending) == 0) {
			t.Fatal(err)
		}
	}
	return res
}

func (r *rig) has(name string) bool { _, err := os.Stat(filepath.Join(r.dir, name)); return err == nil }

func (r *rig) want(t *testing.T, i int, outcome rein.Outcome, parts ...string) {
	t.Helper()
	if i >= len(r.ends) {
		t.Fatalf("there are %d results, and no number %d", len(r.ends), i)
	}
	for _, part := range parts {
		if end := r.ends[i]; end.Outcome != outcome || !strings.Contains(end.Text, part) {
			t.Errorf("result %d is %s %.600q, want %s with %q", i, end.Outcome, end.Text, outcome, part)
		}
	}
}

func TestExitStatusIsData(t *testing.T) {
	r := newRig(t, sh("echo out; echo err >&2; exit 3"), sh("true"), sh("echo plain"))
	r.run(t)
	r.want(t, 0, rein.CallOK, "out\nerr\n[exit status 3]")
	r.want(t, 1, rein.CallOK, "[exit status 0]")
	if got := string(r.ends[0].Data); got != `{"status":3}` || r.ends[2].Text != "plain\n" {
		t.Errorf("data %s, text %q", got, r.ends[2].Text)
	}
}

func TestTimeoutKeepsPartialOutput(t *testing.T) {
	r := newRig(t, call("shell", args{"command": "echo so far; sleep 600", "timeout": 1.5}), call("shell", args{"command": "echo capped", "timeout": 1e300}))
	r.run(t)
	r.want(t, 0, rein.CallFailed, "so far", "timed out after 1.5s")
	r.want(t, 1, rein.CallOK, "capped")
}

func TestChildHoldingThePipeDoesNotHoldTheCall(t *testing.T) {
	r := newRig(t, sh("sleep 600 & echo ok"))
	r.run(t)
	r.want(t, 0, rein.CallOK, "ok")
}

func TestOutputKeepsHeadAndTailInWholeCharacters(t *testing.T) {
	for limit := 1000; limit < 1008; limit += 2 {
		r := newRig(t, sh(`echo first; yes 😀😀😀 | head -n 9000; printf 'last\377\360'`))
		r.Tools = []rein.Toolset{shell.Toolset{OutputBytes: limit}}
		r.run(t)
		r.want(t, 0, rein.CallOK, "first\n", "bytes cut", "last\uFFFD", "117012 bytes")
		if text := r.ends[0].Text; !utf8.ValidString(text) || strings.Count(text, "\uFFFD") != 1 || len(text) > limit+200 {
			t.Errorf("limit %d: %q", limit, text)
		}
	}
}

func TestOutputIsReportedWhileItRuns(t *testing.T) {
	r := newRig(t, sh(`printf 'early \360\237'; until [ -e go ]; do sleep 0.02; done; printf '\230\200'`))
	go func() {
		for seen := false; !seen && t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			r.mu.Lock()
			seen = r.progress != ""
			r.mu.Unlock()
		}
		_ = os.WriteFile(filepath.Join(r.dir, "go"), nil, 0o600)
	}()
	if r.run(t); r.progress != "early 😀" {
		t.Errorf("progress %q", r.progress)
	}
}

func TestVariablesSetByAToolReachCommands(t *testing.T) {
	r := newRig(t, call("set", args{}), sh(`echo "$GREETING"`))
	r.Tools = append(r.Tools, rein.Func("set", "", func(ctx context.Context, _ struct{}) (string, error) {
		rein.CallFrom(ctx).Change(rein.Change{Env: map[string]string{"GREETING": "it's $(here)"}})
		return "", nil
	}))
	r.run(t)
	r.want(t, 1, rein.CallOK, "it's $(here)")
}

func TestBadArgumentsRunNothing(t *testing.T) {
	r := newRig(t, llmtest.Call("shell", `{"command":"touch x`), sh(""), sh("touch x\x00"), call("shell", args{"command": "touch x", "timeout": -1}))
	r.run(t)
	for i, cause := range []string{"not a valid JSON", "command", "NUL", "timeout"} {
		r.want(t, i, rein.CallFailed, cause)
	}
	if r.has("x") {
		t.Error("a command ran")
	}
}

func TestNeedsASandboxAndUsableLimits(t *testing.T) {
	r := newRig(t)
	r.Tools = []rein.Toolset{shell.Toolset{OutputBytes: -1}}
	_, limits := r.Run(t.Context(), "go", nil)
	r.Sandbox = nil
	_, box := r.Run(t.Context(), "go", nil)
	if text := cmp.Or(errors.Join(limits, box), errors.New("")).Error(); !strings.Contains(text, "limits") || !strings.Contains(text, "Agent.Sandbox") {
		t.Errorf("errors: %s", text)
	}
}
