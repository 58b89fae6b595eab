package batch_test

import (
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/batch"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/shell"
)

func tasks(list ...batch.Task) iter.Seq2[batch.Task, error] {
	return func(yield func(batch.Task, error) bool) {
		for _, t := range list {
			if !yield(t, nil) {
				return
			}
		}
	}
}

func numbered(n int) iter.Seq2[batch.Task, error] {
	return func(yield func(batch.Task, error) bool) {
		for i := 0; i < n && yield(batch.Task{ID: fmt.Sprint(i), Prompt: fmt.Sprint("task ", i)}, nil); i++ { //nolint:revive // the condition does the work
		}
	}
}

func prompt(req *llm.Request) string { return req.Messages[0].Text() }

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

func named(name string, answer func(*llm.Request) llmtest.Turn) *llmtest.Model {
	m := llmtest.Func(answer)
	m.Facts.Name = name
	return m
}

// echo answers with the prompt.
func echo() *llmtest.Model {
	return named("test/echo", func(req *llm.Request) llmtest.Turn { return llmtest.Say(prompt(req)) })
}

func shellCall(command string) llmtest.Turn {
	args, _ := json.Marshal(map[string]string{"command": command})
	return llmtest.Call("shell", string(args))
}

func newBatch(t testing.TB, model llm.Model, list iter.Seq2[batch.Task, error]) *batch.Batch {
	return &batch.Batch{Tasks: list, Agent: &rein.Agent{Model: model}, Dir: filepath.Join(t.TempDir(), "out")}
}

// withShell gives a batch real, confined workspaces, and returns the folder that holds them.
func withShell(t *testing.T, b *batch.Batch) string {
	provider := &local.Provider{Root: t.TempDir()}
	if _, err := provider.Detect(); err != nil {
		testenv.Missing(t, "%v", err)
	}
	b.Agent.Sandbox, b.Agent.Tools = provider, []rein.Toolset{shell.Toolset{}}
	return provider.Root
}

func run(t testing.TB, b *batch.Batch) (*batch.Summary, []*batch.Result) {
	t.Helper()
	summary, err := b.Run(t.Context())
	must(t, err)
	return summary, results(t, b.Dir)
}

// one runs a batch of one attempt.
func one(t *testing.T, b *batch.Batch) *batch.Result {
	t.Helper()
	_, all := run(t, b)
	if len(all) != 1 {
		t.Fatalf("%d results, want 1", len(all))
	}
	return all[0]
}

func results(t testing.TB, dir string) (all []*batch.Result) {
	t.Helper()
	for res, err := range batch.ReadResults(dir) {
		must(t, err)
		all = append(all, res)
	}
	return all
}

func refused(t *testing.T, b *batch.Batch, wants ...string) {
	t.Helper()
	summary, err := b.Run(t.Context())
	if summary != nil || err == nil {
		t.Fatalf("the batch was not refused with %q: %v", wants, err)
	}
	has(t, err.Error(), wants...)
}

func write(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func read(parts ...string) string {
	data, _ := os.ReadFile(filepath.Join(parts...))
	return string(data)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func has(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%.2000s", want, text)
		}
	}
}

func is[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %#v, want %#v", what, got, want)
	}
}
