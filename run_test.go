package rein_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/llm/openai"
	"github.com/rein/rein/tools/calc"
)

func TestStreamGivesEventsInOrderAndEndsWithTheResult(t *testing.T) {
	first := call("echo", `{"a":1}`)
	first.Reasoning, first.Usage = "Let me see.", llm.Usage{Input: 100, Output: 10}
	model := llmtest.Script(first, llmtest.Turn{Text: "All done here.", Usage: llm.Usage{Input: 200, Output: 20, CacheRead: 100}})
	model.Facts.Price = &llm.Price{Input: 1e6, Output: 2e6, CacheRead: 5e5}
	var heard []rein.Event
	agent := &rein.Agent{Model: model, Instructions: "Be brief.", Tools: toolsets(echo("echo")), OnEvent: func(ev rein.Event) { heard = append(heard, ev) }}

	events, res := collect(t, agent, "Go", nil)
	const want = "input start setup turn_start reasoning reply tool_start tool_end turn_end turn_start text reply turn_end end"
	equal(t, "events", kinds(events), want)
	equal(t, "the listener's events", kinds(heard), want)
	equal(t, "stop", res.Stop, rein.Completed)
	equal(t, "text", res.Text, "All done here.")
	equal(t, "usage", res.Usage, llm.Usage{Input: 300, Output: 30, CacheRead: 100})
	equal(t, "cost", *res.Cost, 200+50+60)
	equal(t, "messages", len(res.Messages), 4)
	equal(t, "calls", res.Stats.Tools["echo"].Calls, 1)
	if s := res.Stats; s.Turns != 2 || s.TokensPerSecond <= 0 || s.FirstToken <= 0 || s.Duration < s.ModelTime || s.Model != "llmtest/model" {
		t.Errorf("stats = %+v", s)
	}
	for _, req := range model.Requests() {
		equal(t, "instructions", req.Instructions, "Be brief.")
	}
	for _, ev := range events {
		data := must(json.Marshal(ev))
		equal(t, "JSON after a round trip", string(must(json.Marshal(must(rein.ParseEvent(data))))), string(data))
	}
}

func TestSessionsShareAnAgentAndKeepTheirOwnHistory(t *testing.T) {
	agent := &rein.Agent{Model: llmtest.Func(func(req *llm.Request) llmtest.Turn { return say(strings.Join(userTexts(req.Messages), "+")) })}
	var wg sync.WaitGroup
	for i := range 20 {
		s := open(t, agent, "", nil)
		wg.Go(func() {
			must(s.Run(t.Context(), fmt.Sprint(i)))
			equal(t, "text", must(s.Run(t.Context(), "again")).Text, fmt.Sprint(i, "+again"))
		})
	}
	wg.Wait()
}

func TestOptionsReplaceTheAgentsSettings(t *testing.T) {
	other := llmtest.Script(say("hi"))
	agent := &rein.Agent{Model: llmtest.Script(), Settings: llm.Settings{Temperature: new(1.0), Effort: "low"}}
	must(agent.Run(t.Context(), "Go", &rein.Options{Model: other, Settings: llm.Settings{Temperature: new(0.0)}}))
	equal(t, "temperature", *other.Requests()[0].Temperature, 0)
	equal(t, "effort", other.Requests()[0].Effort, "low")
}

func TestEarlierMessagesWithOrphanedCallsAreMended(t *testing.T) {
	history := []llm.Message{
		llm.NewMessage(llm.User, "One"),
		{Role: llm.Assistant, Parts: []llm.Part{{Kind: llm.TextPart}, {Kind: llm.CallPart, Call: llm.NewCall("a", "echo", nil)}}},
		llm.NewMessage(llm.User, "Two \xff"),
		llm.NewMessage(llm.Assistant, "Yes"),
		{Role: llm.Tool, Parts: []llm.Part{{Kind: llm.ResultPart, Result: &llm.Result{CallID: "stray"}}}},
	}
	res := must((&rein.Agent{Model: llmtest.Script(say("ok"))}).Run(t.Context(), "Three", &rein.Options{History: history}))
	if got := results(res.Messages); len(got) != 1 || got[0].CallID != "a" || !got[0].IsError {
		t.Errorf("results = %+v", got)
	}
}

func TestHistoryThatEndsWithTheUserNeedsNoTask(t *testing.T) {
	history := []llm.Message{llm.NewMessage(llm.User, "one"), llm.NewMessage(llm.Assistant, "Yes"), llm.NewMessage(llm.User, "two")}
	equal(t, "text", must(parrot().Run(t.Context(), "", &rein.Options{History: history})).Text, "one two")
}

func TestBadSetUpIsRefusedBeforeAnyRequest(t *testing.T) {
	model := llmtest.Script()
	for want, agent := range map[string]*rein.Agent{
		"has no model":       {},
		"two tools":          {Model: model, Tools: toolsets(echo("a"), echo("a"))},
		"tool name":          {Model: model, Tools: toolsets(echo("a.b"))},
		"is nil":             {Model: model, Tools: toolsets(nil)},
		"is not a rule":      {Model: model, Policy: rein.Policy{Deny: []string{"shell(rm"}}},
		"negative":           {Model: model, Limits: rein.Limits{Turns: -1}},
		"needs a price":      {Model: model, Limits: rein.Limits{Cost: 1}},
		"output schema":      {Model: model, Output: &llm.Output{Schema: []byte(`{`)}},
		"no such tool":       {Model: model, Settings: llm.Settings{ToolChoice: llm.ToolChoice{Name: "a"}}},
		"handoffs are named": {Model: model, Handoffs: []*rein.Agent{{Name: "a", Model: model}, {Name: "a", Model: model}}},
		`"b" has no model`:   {Model: model, Handoffs: []*rein.Agent{{Name: "b"}}},
		`"c" has no model`:   {Model: model, Tools: toolsets((&rein.Agent{Name: "c"}).AsTool())},
		"needs a name":       {Model: model, Handoffs: []*rein.Agent{nil}},
		"has no Run":         {Model: model, Tools: toolsets(&rein.Tool{Name: "a"})},
		"use a struct":       {Model: model, Tools: toolsets(rein.Func("a", "", func(context.Context, string) (string, error) { return "", nil }))},
		"not valid JSON":     {Model: model, Tools: toolsets(&rein.Tool{Name: "a", Schema: []byte(`{`), Run: echo("").Run})},
		"is no type":         {Model: model, Output: &llm.Output{Schema: []byte(`{"properties":{"a":{"type":"strnig"}}}`)}},
	} {
		store := journal.NewMemory()
		res, err := agent.Run(t.Context(), "Go", &rein.Options{Store: store})
		if res != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		equal(t, "sessions left behind", len(must(store.List(t.Context(), journal.Filter{}))), 0)
	}
	deaf := llmtest.Script()
	deaf.Facts.Media = []string{"image/png"}
	for want, opts := range map[string]*rein.Options{
		"set Options.Store":      {Resume: true},
		"files need a workspace": {Files: []string{"go.mod"}},
		"output folder needs":    {OutputDir: t.TempDir()},
		`the role "system"`:      {History: []llm.Message{llm.NewMessage("system", "Be brief.")}},
		"set Agent.Convert":      {Model: deaf, Media: []*llm.Media{{Type: "audio/wav", Data: []byte("RIFF\x00\x00\x00\x00WAVEfmt ")}}},
	} {
		var got []string
		for ev, err := range (&rein.Agent{Model: model}).Stream(t.Context(), "Go", opts) {
			got = append(got, fmt.Sprint(ev, err))
		}
		equal(t, "what the stream yields", len(got), 1)
		contains(t, got[0], want)
	}
	if _, err := (&rein.Agent{Model: model}).Run(t.Context(), " ", nil); !errors.Is(err, rein.ErrInput) {
		t.Errorf("an empty task gave %v", err)
	}
	equal(t, "requests", len(model.Requests()), 0)
}

func TestCutAndRefusedRepliesAreNotSuccess(t *testing.T) {
	for stop, want := range map[llm.Stop]rein.Stop{llm.StopLength: rein.Truncated, llm.StopRefusal: rein.Refused} {
		s := open(t, &rein.Agent{Model: llmtest.Script(llmtest.Turn{Text: "Par", Stop: stop}, say("tial"))}, "", nil)
		if res, err := s.Run(t.Context(), "Go"); !errors.Is(err, want) || res.Text != "Par" {
			t.Errorf("got %v, want %v", err, want)
		}
		equal(t, "text after resuming", must(s.Wait(t.Context(), must(s.Resume(t.Context())))).Text, "tial")
	}
}

func TestTypedOutputIsValidatedAndTheModelIsToldWhy(t *testing.T) {
	type review struct {
		Score   int    `json:"score" min:"1" max:"5"`
		Verdict string `json:"verdict" enum:"good,bad"`
	}
	model := llmtest.Script(call("echo", `{}`), say("It is fine."), say(`{"score":9,"verdict":"good"}`), say("```json\n{\"score\":4,\"verdict\":\"good\"}\n```"))
	got, res, err := rein.RunAs[review](t.Context(), &rein.Agent{Model: model, Tools: toolsets(echo("echo"))}, "Review", nil)
	check(t, err)
	equal(t, "answer", got, review{4, "good"})
	contains(t, last(userTexts(res.Messages)), "score")

	stubborn := llmtest.Func(func(*llm.Request) llmtest.Turn { return say("no") })
	if _, res, err = rein.RunAs[review](t.Context(), &rein.Agent{Model: stubborn}, "Review", nil); !errors.Is(err, rein.Failed) || res.Error.Origin != rein.OriginModel {
		t.Errorf("got %v", err)
	}
	list, _, err := rein.RunAs[[]int](t.Context(), &rein.Agent{Model: llmtest.Script(say("[1,2]"))}, "Count", nil)
	if err != nil || !reflect.DeepEqual(list, []int{1, 2}) {
		t.Errorf("got %v, %v", list, err)
	}
}

func TestForcedToolChoiceRelaxesAfterOneTurn(t *testing.T) {
	settings := llm.Settings{ToolChoice: llm.ToolChoice{Name: "echo"}}
	model := llmtest.Script(call("echo", `{}`), say("ok"))
	must((&rein.Agent{Model: model, Tools: toolsets(echo("echo")), Settings: settings}).Run(t.Context(), "Go", nil))
	equal(t, "first choice", model.Requests()[0].ToolChoice.Name, "echo")
	equal(t, "second choice", model.Requests()[1].ToolChoice, llm.ToolChoice{})

	model = llmtest.Script(say("no"), call("echo", `{}`), say("ok"))
	model.Facts.NoForcedTools = true
	res := must((&rein.Agent{Model: model, Tools: toolsets(echo("echo")), Settings: settings}).Run(t.Context(), "Go", nil))
	contains(t, model.Requests()[0].Instructions, "echo")
	equal(t, "calls after the reminder", res.Stats.Tools["echo"].Calls, 1)
}

func TestUnreadStreamStartsNothing(t *testing.T) {
	model := llmtest.Script(say("hi"))
	_ = (&rein.Agent{Model: model}).Stream(t.Context(), "Go", nil)
	equal(t, "requests", len(model.Requests()), 0)
	goleak.VerifyNone(t)
}

func TestBreakingOutAtAnyEventLeaksNothing(t *testing.T) {
	script := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		switch {
		case len(results(req.Messages)) > 0:
			return say("Here is a long answer, in many pieces.")
		case req.Instructions == "child":
			return call("look", `{}`)
		}
		return call("look", `{}`).Call("child", `{"task":"a"}`).Call("child", `{"task":"b"}`)
	})
	for stopAt, whole := 0, false; !whole; stopAt++ {
		t.Run(fmt.Sprint(stopAt), func(t *testing.T) {
			client := &http.Client{Transport: &http.Transport{}}
			t.Cleanup(client.CloseIdleConnections) // a dial that outlives its request joins the pool
			model := openai.Chat("m", &llm.Options{BaseURL: llmtest.NewServer(t, script).URL, APIKey: "k", Client: client})
			look := tool("look", rein.ReadOnly, func(ctx context.Context) (any, error) {
				rein.CallFrom(ctx).Progress("looking")
				return "seen", nil
			})
			child := &rein.Agent{Name: "child", Instructions: "child", Model: model, Tools: toolsets(look)}
			agent := &rein.Agent{Model: model, Tools: toolsets(look, child.AsTool())}
			store, seen := journal.NewMemory(), 0
			whole = true
			for _, err := range agent.Stream(t.Context(), "Go", &rein.Options{Store: store, Session: "s"}) {
				check(t, err)
				if seen++; seen > stopAt {
					whole = false
					break
				}
			}
			if info := must(store.Stat(t.Context(), "s")); info.Held || rein.Ending(info) == "" {
				t.Errorf("the session is held or has no ending: %s", info.Last.Data)
			}
		})
		goleak.VerifyNone(t)
	}
}

func TestInstructionsAndToolsDoNotChangeWithTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := llmtest.Script(say("one"), say("two"))
		agent := &rein.Agent{Model: model, Instructions: "Work.", Tools: toolsets(echo("b"), echo("a"), calc.Toolset{})}
		for range 2 {
			must(agent.Run(t.Context(), "Go", &rein.Options{Store: journal.NewMemory()}))
			time.Sleep(48 * time.Hour)
		}
		first, second := model.Requests()[0], model.Requests()[1]
		equal(t, "the same", first.Instructions == second.Instructions && reflect.DeepEqual(first.Tools, second.Tools), true)
	})
}
