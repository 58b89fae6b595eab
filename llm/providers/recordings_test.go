package providers_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
)

type expectation struct {
	Status    int
	Text      *string
	Reasoning *string
	Calls     *[]struct {
		ID, Name  string
		Arguments any
	} `json:"tool_calls"`
	Stop     string
	Usage    map[string]int
	MustEcho []string `json:"must_echo"`
	Kind     string   `json:"error_kind"`
}

func TestRecordedTraffic(t *testing.T) {
	root := testenv.Shared(t, "recordings")
	for format, name := range wires {
		cases, _ := filepath.Glob(filepath.Join(root, format, "*", "expect.json"))
		if len(cases) == 0 {
			t.Errorf("no recordings of %s", format)
		}
		for _, path := range cases {
			dir := filepath.Dir(path)
			t.Run(format+"/"+filepath.Base(dir), func(t *testing.T) { replay(t, name, dir) })
		}
	}
}

func readFile(t *testing.T, pattern string) []byte {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	data, err := os.ReadFile(strings.Join(paths, ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func replay(t *testing.T, name, dir string) {
	var want expectation
	if err := json.Unmarshal(readFile(t, filepath.Join(dir, "expect.json")), &want); err != nil {
		t.Fatal(err)
	}
	h := serve(t, respond(want.Status, string(readFile(t, filepath.Join(dir, "response.*")))))
	m := h.model(t, name)
	got := ask(t, m, nil)
	if want.Text != nil {
		equal(t, "text", got.text, *want.Text)
	}
	if want.Reasoning != nil {
		equal(t, "reasoning", got.reasoning, *want.Reasoning)
	}
	if want.Stop == "error" {
		failure, ok := errors.AsType[*llm.Error](got.err)
		if !ok || want.Kind != "" && string(failure.Kind) != want.Kind || failure.Status != want.Status {
			t.Fatalf("got error %v, want %s with status %d", got.err, want.Kind, want.Status)
		}
		return
	}
	if got.err != nil {
		t.Fatal(got.err)
	}
	if want.Stop != "" {
		equal(t, "stop", string(got.Stop), want.Stop)
	}
	usage := map[string]int{"input": got.Usage.Input, "output": got.Usage.Output, "cache_read": got.Usage.CacheRead, "cache_write": got.Usage.CacheWrite}
	for field, n := range want.Usage {
		equal(t, field, usage[field], n)
	}
	calls := got.Message.Calls()
	if want.Calls == nil {
		if n := len(calls); got.Stop == llm.StopLength && n > 0 && calls[n-1].Malformed == "" {
			t.Error("a call that was cut short is not malformed")
		}
	} else if equal(t, "number of calls", len(calls), len(*want.Calls)) {
		for i, call := range *want.Calls {
			var args any
			if calls[i].Malformed == "" {
				_ = json.Unmarshal(calls[i].Args, &args) // a failure shows as a difference
			}
			equal(t, "call", []any{calls[i].ID, calls[i].Name, args}, []any{call.ID, call.Name, call.Arguments})
		}
		if len(got.hints) > 0 {
			equal(t, "early calls", got.hints, calls[:min(len(calls), len(got.hints))])
		}
	}

	history := followUp(t, got.Reply)
	mustAsk(t, m, &llm.Request{Messages: history})
	own := h.last()
	mustAsk(t, h.model(t, name+"-other"), &llm.Request{Messages: history})
	for _, opaque := range want.MustEcho {
		quoted, _ := json.Marshal(opaque)
		if !strings.Contains(own, string(quoted)) {
			t.Errorf("the follow-up lacks %.40s", opaque)
		}
		if strings.Contains(h.last(), string(quoted)) {
			t.Errorf("another model was sent %.40s", opaque)
		}
	}
}

func equal(t testing.TB, what string, got, want any) bool {
	t.Helper()
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return diff == ""
}
