package rein_test

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/llm/providers"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	say  = llmtest.Say
	call = llmtest.Call
)

func toolsets(all ...rein.Toolset) []rein.Toolset { return all }

// tool returns a tool that takes any object.
func tool(name string, effect rein.Effect, run func(context.Context) (any, error)) *rein.Tool {
	return &rein.Tool{Name: name, Effect: effect, Run: func(ctx context.Context, _ json.RawMessage) (any, error) { return run(ctx) }}
}

// echo returns a tool whose result is its arguments.
func echo(name string) *rein.Tool {
	return &rein.Tool{Name: name, Run: func(_ context.Context, args json.RawMessage) (any, error) { return string(args), nil }}
}

// A gate holds a tool or a reply open until the test lets it go.
type gate struct{ entered, open chan struct{} }

func newGate() gate { return gate{make(chan struct{}, 100), make(chan struct{})} }

func (g gate) wait(ctx context.Context) {
	g.entered <- struct{}{}
	select {
	case <-g.open:
	case <-ctx.Done():
	}
}

func (g gate) run(ctx context.Context) (any, error) {
	g.wait(ctx)
	return "let through", ctx.Err()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%.600q lacks %q", text, want)
		}
	}
}

func open(t *testing.T, a *rein.Agent, id string, opts *rein.Options) *rein.Session {
	t.Helper()
	s, err := a.Open(t.Context(), id, opts)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// collect streams a run, and returns its events and result.
func collect(t *testing.T, a *rein.Agent, task string, opts *rein.Options) (events []rein.Event, res *rein.Result) {
	t.Helper()
	for ev, err := range a.Stream(t.Context(), task, opts) {
		if ev == nil {
			t.Fatal(err)
		}
		events = append(events, ev)
	}
	return events, &events[len(events)-1].(*rein.End).Result
}

func only[T rein.Event](events []rein.Event) (found []T) {
	for _, ev := range events {
		if ev, ok := ev.(T); ok {
			found = append(found, ev)
		}
	}
	return found
}

func kinds(events []rein.Event) string {
	var names []string
	for _, ev := range events {
		names = append(names, ev.Head().Type)
	}
	return strings.Join(slices.Compact(names), " ")
}

func outcomes(events []rein.Event) string {
	var all []string
	for _, end := range only[*rein.ToolEnd](events) {
		all = append(all, end.Tool+":"+string(end.Outcome))
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func stored(t testing.TB, st rein.Stored) (events []rein.Event) {
	t.Helper()
	for ev, err := range st.Events(t.Context(), rein.Position{}) {
		check(t, err)
		events = append(events, ev)
	}
	return events
}

func results(messages []llm.Message) (found []*llm.Result) {
	for _, m := range messages {
		for _, p := range m.Parts {
			if p.Result != nil {
				found = append(found, p.Result)
			}
		}
	}
	return found
}

// userTexts returns what the user, or the loop in the user's place, has said.
func userTexts(messages []llm.Message) (texts []string) {
	for _, m := range messages {
		if m.Role == llm.User {
			texts = append(texts, m.Text())
		}
	}
	return texts
}

func last[T any](items []T) T { return items[len(items)-1] }

// wires maps a model on each wire format to the field that holds its history.
var wires = map[string]string{
	"compatible/m": "messages", "openai/gpt-6-sol": "input", "anthropic/claude-sonnet-5-5": "messages", "gemini/gemini-3.5-flash": "contents",
}

var cacheMarks = regexp.MustCompile(`,"cache_control":\{[^}]*\}`)

func client(t *testing.T, model string, server *llmtest.Server) llm.Model {
	t.Helper()
	m, err := providers.New(model, &llm.Options{BaseURL: server.URL, APIKey: "test-key"})
	check(t, err)
	return m
}
