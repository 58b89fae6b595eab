package rein_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// repeating plays a turn so many times and then answers. It also writes summaries.
func repeating(times int, turn llmtest.Turn) *llmtest.Model {
	return llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if wantsSummary(req) {
			return say("SUMMARY")
		} else if times--; times < 0 {
			return say("ok")
		}
		return turn
	})
}

func TestOnePromptIsCompactedBetweenWholeStepsBeforeItOverflows(t *testing.T) {
	// The windows move the boundary of what is kept across a batch.
	for window := 8000; window < 16_000; window += 500 {
		model := repeating(50, say(strings.Repeat("musing ", 150)).Call("fill", `{}`).Call("fill", `{}`))
		model.Facts.Window = window
		events, res := collect(t, &rein.Agent{Model: model, Tools: toolsets(filler(4000)), Limits: rein.Limits{Turns: 100}}, "Go", nil)
		check(t, res.Err())
		summaries := 0
		for _, ev := range only[*rein.Compacted](events) {
			if ev.Summary != "" {
				summaries++
			}
		}
		// The model refuses a request that is too long or splits a batch, and counts it.
		if got := len(model.Requests()); summaries == 0 || got != 51+summaries {
			t.Errorf("window %d: %d requests for 51 turns and %d summaries", window, got, summaries)
		}
	}
}

func TestOldArgumentsAreShortenedAndKeepTheirShape(t *testing.T) {
	long := strings.Repeat("a \"é😀\"\\\n", 500)
	args := fmt.Sprintf(`{"id":9007199254740993,"edits":[{"text":%s}],"path":"a.txt"}`, must(json.Marshal(long)))
	model := repeating(8, call("fill", args))
	model.Facts.Window = 16_000
	must((&rein.Agent{Model: model, Tools: toolsets(filler(10))}).Run(t.Context(), "Go", nil))

	var old struct {
		ID    int64
		Edits []struct{ Text string }
		Path  string
	}
	check(t, json.Unmarshal(last(model.Requests()).Messages[1].Calls()[0].Args, &old))
	equal(t, "the short values", fmt.Sprint(old.ID, " ", old.Path), "9007199254740993 a.txt")
	if got := old.Edits[0].Text; len(got) > len(long)/4 || strings.Contains(got, "\ufffd") {
		t.Errorf("the long value became %q", got)
	}
}

func TestCompactionDropsClaudesKeptThinkingOnce(t *testing.T) {
	turn := say(strings.Repeat("musing ", 200)).Call("fill", `{}`)
	turn.Reasoning = "Hm."
	model := repeating(12, turn)
	server := llmtest.NewServer(t, model)
	agent := &rein.Agent{Model: client(t, "anthropic/claude-fable-5-1", server), Tools: toolsets(filler(10)), Limits: rein.Limits{Window: 4000}}
	must(agent.Run(t.Context(), "Go", nil))

	bodies, summaries := server.Bodies(), 0
	if len(bodies) != len(model.Requests()) {
		t.Fatalf("the provider refused %d requests", len(bodies)-len(model.Requests()))
	}
	for i, req := range model.Requests() {
		if wantsSummary(req) && i+2 < len(bodies) {
			summaries++
			contains(t, string(bodies[i+1]), "musing")
			equal(t, "signatures in the kept turns", strings.Count(string(bodies[i+1]), `"signature"`), 0)
			equal(t, "signatures a turn later", strings.Count(string(bodies[i+2]), `"signature"`), 1)
		}
	}
	equal(t, "there was a summary", summaries > 0, true)
}

func TestNewPromptAfterACrashAnswersTheOpenCallAndCompacts(t *testing.T) {
	store := &dyingStore{Store: journal.NewMemory()}
	store.left.Store(1000)
	work := tool("work", rein.SideEffects, func(context.Context) (any, error) { store.left.Store(0); return "done", nil })
	musing := say(strings.Repeat("musing ", 300))
	agent := &rein.Agent{Model: llmtest.Script(musing.Call("work", `{}`)), Tools: toolsets(work, filler(10)), Limits: rein.Limits{Window: 3000}}
	if _, err := agent.Run(t.Context(), "Go", &rein.Options{Store: store, Session: "s"}); err == nil {
		t.Fatal("the run outlived its store")
	}

	model := repeating(6, musing.Call("fill", `{}`))
	events, res := collect(t, agent, "Something else", &rein.Options{Store: store.Store, Session: "s", Model: model})
	check(t, res.Err())
	first := model.Requests()[0].Messages
	if got := results(first); len(got) != 1 || !got[0].IsError || last(first).Text() != "Something else" {
		t.Errorf("the first request was %s", must(json.Marshal(first)))
	}
	equal(t, "the summary", last(only[*rein.Compacted](events)).Summary, "SUMMARY")
}
