package rein_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

type forecast struct {
	City string `json:"city" jsonschema:"city name"`
	Unit string `json:"unit" enum:"C,F" default:"C"`
	Days int    `json:"days,omitempty" min:"1" max:"14"`
	ID   int64  `json:"id,omitempty"`
}

type search struct {
	Page struct {
		Size int `json:"size" default:"10"`
	} `json:"page,omitzero"`
}

func TestToolFailuresGoToTheModel(t *testing.T) {
	weather := rein.Func("weather", "", func(_ context.Context, in forecast) (forecast, error) { return in, nil })
	raw := echo("raw")
	raw.Schema = []byte(`{"type":"object","properties":{"n":{"type":"integer","default":7}},"additionalProperties":false}`)
	slow := tool("slow", rein.SideEffects, func(ctx context.Context) (any, error) { <-ctx.Done(); return nil, ctx.Err() })
	slow.Timeout = time.Second
	all := toolsets(weather, raw, slow,
		rein.Func("search", "", func(_ context.Context, in search) (int, error) { return in.Page.Size, nil }),
		rein.Func("clock", "", func(context.Context, struct{}) (int, error) { return 12, nil }),
		tool("fails", rein.SideEffects, func(context.Context) (any, error) { return nil, errors.New("no luck") }),
		tool("panics", rein.SideEffects, func(context.Context) (any, error) { panic("oops") }),
		tool("unwritable", rein.SideEffects, func(context.Context) (any, error) { return make(chan int), nil }))
	for _, c := range []struct {
		name, args, want string
		isError          bool
	}{
		{"weather", `{"city":"<Oslo>"}`, `{"city":"<Oslo>","unit":"C"}`, false},
		{"weather", `{"city":"Oslo","id":9007199254740993}`, `9007199254740993`, false},
		{"weather", `{"city":"Oslo","days":3.0}`, `"days":3`, false},
		{"weather", `{"city":"Oslo","days":null}`, `"unit":"C"`, false},
		{"weather", `{}`, "city", true},
		{"weather", `{"city":"Oslo","unit":"K"}`, "unit", true},
		{"weather", `{"city":"Oslo","days":15}`, "days", true},
		{"weather", `{"city":"Oslo","dais":2}`, "dais", true},
		{"weather", `{"city":"Os`, "not a valid JSON", true},
		{"weather", `{city: x}`, "not a valid JSON", true},
		{"weather", `{"city":"a\ud83d"}`, "a\ufffd", false},
		{"search", `{}`, "10", false},
		{"clock", ``, "12", false},
		{"raw", `{}`, `{"n":7}`, false},
		{"raw", `{"n":"x"}`, "field n", true},
		{"wether", `{}`, "weather, raw", true},
		{"fails", `{}`, "no luck", true},
		{"panics", `{}`, "oops", true},
		{"slow", `{}`, "timed out after 1s", true},
		{"unwritable", `{}`, "the tool ran", true},
	} {
		t.Run(c.name+c.args, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				res, err := (&rein.Agent{Model: llmtest.Script(call(c.name, c.args), say("ok")), Tools: all}).Run(t.Context(), "Go", nil)
				check(t, err)
				contains(t, results(res.Messages)[0].Text, c.want)
				equal(t, "IsError", results(res.Messages)[0].IsError, c.isError)
			})
		})
	}
}

func TestFatalErrorEndsTheRunAndEveryCallHasAResult(t *testing.T) {
	cause := errors.New("database gone")
	agent := &rein.Agent{
		Model: llmtest.Script(call("bad", `{}`).Call("echo", `{}`)),
		Tools: toolsets(echo("echo"), tool("bad", rein.SideEffects, func(context.Context) (any, error) { return nil, rein.Fatal(cause) })),
	}
	events, res := collect(t, agent, "Go", nil)
	if !errors.Is(res.Err(), cause) || res.Error.Origin != rein.OriginTool {
		t.Errorf("got %v", res.Err())
	}
	equal(t, "outcomes", outcomes(events), "bad:error echo:not_started")
}

func TestCancellingKeepsTheOutcomesApartAndTheSessionGoesOn(t *testing.T) {
	g, reason := newGate(), errors.New("changed my mind")
	agent := &rein.Agent{
		Model:  llmtest.Script(call("secret", `{}`).Call("block", `{}`).Call("echo", `{}`), say("ok")),
		Tools:  toolsets(echo("echo"), echo("secret"), tool("block", rein.SideEffects, g.run)),
		Policy: rein.Policy{Deny: []string{"secret"}},
	}
	store := journal.NewMemory()
	s := open(t, agent, "s", &rein.Options{Store: store})
	receipt := must(s.Send(t.Context(), rein.Input{Text: "Go"}))
	<-g.entered
	check(t, s.Cancel(receipt.Run, reason))
	if _, err := s.Wait(t.Context(), receipt.Run); !errors.Is(err, rein.Cancelled) || !errors.Is(err, reason) {
		t.Errorf("got %v", err)
	}
	equal(t, "outcomes", outcomes(stored(t, rein.Stored{Store: store, ID: "s"})), "block:interrupted echo:not_started secret:denied")
	equal(t, "text", must(s.Run(t.Context(), "And now?")).Text, "ok")
}

func TestToolThatIgnoresCancellationIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := tool("stuck", rein.SideEffects, func(context.Context) (any, error) { time.Sleep(time.Hour); return "late", nil })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		res, err := (&rein.Agent{Model: llmtest.Script(call("stuck", `{}`)), Tools: toolsets(stuck)}).Run(ctx, "Go", nil)
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) > 5*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		contains(t, results(res.Messages)[0].Text, "may still be running")
		time.Sleep(time.Hour)
	})
}

func TestReadOnlyNeighboursRunTogetherAndOthersAreBarriers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		nap := func(context.Context) (any, error) { time.Sleep(time.Second); return time.Since(began).Seconds(), nil }
		agent := &rein.Agent{
			Model:  llmtest.Script(call("r", `{}`).Call("r", `{}`).Call("r", `{}`).Call("w", `{}`).Call("w", `{}`).Call("r", `{}`), say("ok")),
			Tools:  toolsets(tool("r", rein.ReadOnly, nap), tool("w", rein.Idempotent, nap)),
			Limits: rein.Limits{Parallel: 2},
		}
		var times []string
		for _, r := range results(must(agent.Run(t.Context(), "Go", nil)).Messages) {
			times = append(times, r.Text)
		}
		equal(t, "ending times", strings.Join(times, " "), "1 1 2 3 4 5")
	})
}

func TestReadOnlyCallsStartWhileTheReplyGoesOn(t *testing.T) {
	for name, c := range map[string]struct {
		turn   llmtest.Turn
		policy rein.Policy
		hooks  []rein.Hook
		want   int32
	}{
		"plain":           {turn: call("r", `{}`).Call("r", `{}`), want: 2},
		"after a barrier": {turn: call("r", `{}`).Call("w", `{}`).Call("r", `{}`), want: 1},
		"needs approval":  {turn: call("r", `{}`), policy: rein.Policy{Ask: []string{"r"}}},
		"hooked":          {turn: call("r", `{}`), hooks: []rein.Hook{{BeforeTool: func(context.Context, *rein.Call) error { return nil }}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var ran atomic.Int32
			count := func(context.Context) (any, error) { return ran.Add(1), nil }
			c.turn.Wait = func(context.Context) {
				synctest.Wait()
				equal(t, name+": calls begun during the reply", ran.Load(), c.want)
			}
			agent := &rein.Agent{
				Model: llmtest.Script(c.turn, say("ok")), Policy: c.policy, Hooks: c.hooks, Approver: approveAll,
				Tools: toolsets(tool("r", rein.ReadOnly, count), tool("w", rein.SideEffects, count)),
			}
			must(agent.Run(t.Context(), "Go", nil))
			equal(t, name+": calls in all", int(ran.Load()), len(c.turn.Calls))
		})
	}
}

func TestNoToolRunsWhenTheChoiceIsNoneOrTheReplyARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran atomic.Int32
		count := func(context.Context) (any, error) { return ran.Add(1), nil }
		turn := call("r", `{}`).Call("w", `{}`)
		turn.Wait = func(context.Context) { synctest.Wait() }
		agent := &rein.Agent{Model: llmtest.Script(turn, say("ok")), Tools: toolsets(tool("r", rein.ReadOnly, count), tool("w", rein.SideEffects, count))}
		events, _ := collect(t, agent, "Go", &rein.Options{Settings: llm.Settings{ToolChoice: llm.ToolChoice{None: true}}})
		equal(t, "outcomes", outcomes(events), "r:denied w:denied")
		equal(t, "calls that ran", ran.Load(), 0)

		turn.Stop, agent.Model = llm.StopRefusal, llmtest.Func(func(*llm.Request) llmtest.Turn { return turn })
		events, res := collect(t, agent, "Go", nil)
		equal(t, "outcomes of a refusal", string(res.Stop)+" "+outcomes(events), "refused r:not_started w:not_started")
	})
}

func TestHooksAndChangesThatGoWrongFailOnlyTheirCall(t *testing.T) {
	changer := func(name string, change rein.Change) *rein.Tool {
		return tool(name, rein.SideEffects, func(ctx context.Context) (any, error) { rein.CallFrom(ctx).Change(change); return "changed", nil })
	}
	hook := rein.Hook{
		BeforeTool: func(_ context.Context, c *rein.Call) error {
			if c.Name == "garbled" {
				c.Args = []byte(`[`)
			}
			return nil
		},
		AfterTool: func(_ context.Context, c *rein.Call) error {
			return map[string]error{"censored": errors.New("withheld")}[c.Name]
		},
	}
	other := &rein.Agent{Name: "other", Model: llmtest.Script(say("Other here."))}
	turn := call("garbled", `{}`).Call("censored", `{"a":"secret"}`).Call("model", `{}`).Call("agent", `{}`).Call("transfer_to_other", `{}`).Call("transfer_to_other", `{}`)
	agent := &rein.Agent{Model: llmtest.Script(turn), Hooks: []rein.Hook{hook}, Handoffs: []*rein.Agent{other},
		Tools: toolsets(echo("garbled"), echo("censored"), changer("model", rein.Change{Model: "x"}), changer("agent", rein.Change{Handoff: "x"}))}
	res := must(agent.Run(t.Context(), "Go", nil))
	got := results(res.Messages)
	for i, want := range []string{"a hook left arguments", "withheld", `no model "x"`, `no agent "x"`, "now has the conversation", "already handed"} {
		contains(t, got[i].Text, want)
	}
	equal(t, "what a failed hook leaves of a result", got[1].Text+" "+res.Text, "Error: withheld Other here.")
}

func TestEarlyStartOfAFailedReplyIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stopped atomic.Bool
		look := tool("look", rein.ReadOnly, func(ctx context.Context) (any, error) {
			rein.CallFrom(ctx).Notify("seen")
			<-ctx.Done()
			stopped.Store(true)
			return nil, ctx.Err()
		})
		cut := call("look", `{}`)
		cut.Cut, cut.Wait = true, func(context.Context) { synctest.Wait() }
		events, _ := collect(t, &rein.Agent{Model: llmtest.Script(cut, say("ok")), Tools: toolsets(look)}, "Go", nil)
		equal(t, "events", kinds(events), "input start setup turn_start retry text reply turn_end end")
		equal(t, "stopped", stopped.Load(), true)
	})
}

func TestLongResultIsCutAndCanBeReadWhole(t *testing.T) {
	whole := "start" + strings.Repeat("😀é", 4000) + "end"
	pointer := regexp.MustCompile(`\{"id":"\w+","offset":\d+\}`)
	for _, store := range []journal.Store{nil, journal.NewDir(t.TempDir())} {
		model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
			got := results(req.Messages)
			switch len(got) {
			case 0:
				return call("big", `{}`)
			case 1:
				return call("read_result", pointer.FindString(got[0].Text))
			}
			return say("ok")
		})
		big := tool("big", rein.SideEffects, func(context.Context) (any, error) { return whole + "\xff\x00", nil })
		agent := &rein.Agent{Model: model, Tools: toolsets(big), Limits: rein.Limits{ResultBytes: 1001}}
		got := results(must(agent.Run(t.Context(), "Go", &rein.Options{Store: store})).Messages)
		var at struct{ Offset int }
		check(t, json.Unmarshal([]byte(pointer.FindString(got[0].Text)), &at))
		if len(got[0].Text) > 1001 || !utf8.ValidString(got[0].Text) || strings.Contains(got[0].Text, "\x00") {
			t.Errorf("the cut result has %d bytes: %q", len(got[0].Text), got[0].Text)
		}
		contains(t, got[0].Text, whole[:at.Offset], "end")
		contains(t, got[1].Text, whole[at.Offset:at.Offset+600], "Next offset")
	}
}

func TestRepeatedFailureIsPointedOut(t *testing.T) {
	bad := call("nothing", `{}`)
	got := results(must((&rein.Agent{Model: llmtest.Script(bad, bad, bad, say("ok"))}).Run(t.Context(), "Go", nil)).Messages)
	contains(t, got[2].Text, "failed 3 times")
	equal(t, "told too soon", strings.Contains(got[1].Text, "times"), false)
}

func TestToolsetsOpenOnceWithTheCallersStateAndCloseInReverse(t *testing.T) {
	type user struct {
		Name   string
		Visits int
	}
	var log []string
	set := func(name string) rein.Toolset {
		return rein.ToolsetFunc(func(_ context.Context, scope *rein.Scope) (*rein.Kit, error) {
			log = append(log, "open "+name+" for "+scope.State.(*user).Name)
			visit := tool(name, rein.SideEffects, func(ctx context.Context) (any, error) {
				u, _ := rein.State[*user](ctx)
				u.Visits++
				return nil, nil
			})
			return &rein.Kit{Tools: []*rein.Tool{visit}, Instructions: "Use " + name, Close: func() error { log = append(log, "close "+name); return nil }}, nil
		})
	}
	model, state := llmtest.Script(call("a", `{}`), call("b", `{}`), say("ok")), &user{Name: "Ada"}
	agent := &rein.Agent{Model: model, Tools: toolsets(set("a"), set("b"), rein.Instructions(func(u *user) string { return "Greet " + u.Name }))}
	must(agent.Run(t.Context(), "Go", &rein.Options{State: state}))
	equal(t, "log", fmt.Sprint(log), "[open a for Ada open b for Ada close b close a]")
	equal(t, "visits", state.Visits, 2)
	equal(t, "instructions", model.Requests()[0].Instructions, "Use a\n\nUse b\n\nGreet Ada")
}

func TestWhatARunningToolDoesTakesEffectAndHasItsEvent(t *testing.T) {
	second := llmtest.Script(call("hidden", `{}`).Call("echo", `{}`).Call("secret", `{}`).Call("guarded", `{}`), say("ok"))
	second.Facts.Name = "test/second"
	hidden := tool("hidden", rein.SideEffects, func(ctx context.Context) (any, error) { return rein.CallFrom(ctx).Env()["MODE"], nil })
	hidden.Deferred = true
	busy := tool("busy", rein.SideEffects, func(ctx context.Context) (any, error) {
		c := rein.CallFrom(ctx)
		c.Progress("half")
		c.Notify("for the user")
		c.AddMessage(llm.NewMessage(llm.User, "an aside"))
		c.Change(rein.Change{
			Enable: []string{"hidden"}, Disable: []string{"echo"}, Model: "second", Instructions: "Be terse.",
			Env: map[string]string{"MODE": "fast"}, Allow: []string{"secret", "guarded(*)"},
		})
		return &rein.Output{Text: "for the model", Display: "for people", Data: map[string]int{"uses": 1}}, nil
	})
	guarded := echo("guarded")
	guarded.NeedsApproval = func(context.Context, json.RawMessage) bool { return true }
	agent := &rein.Agent{
		Model: llmtest.Script(call("busy", `{}`)), Models: map[string]llm.Model{"second": second},
		Tools: toolsets(busy, hidden, guarded, echo("echo"), echo("secret")), Policy: rein.Policy{Deny: []string{"secret"}},
	}
	events, res := collect(t, agent, "Go", nil)
	contains(t, kinds(events), "tool_start progress notice message changed tool_end turn_end setup")
	equal(t, "outcomes", outcomes(events), "busy:ok echo:error guarded:ok hidden:ok secret:denied")
	end := only[*rein.ToolEnd](events)[0]
	equal(t, "display and data", end.Display+string(end.Data), `for people{"uses":1}`)
	equal(t, "the variable", results(res.Messages)[1].Text, "fast")
	equal(t, "instructions", second.Requests()[0].Instructions, "Be terse.")
	sent := string(must(json.Marshal(second.Requests()[0].Messages)))
	contains(t, sent, "for the model", "an aside")
	equal(t, "the model saw what is not for it", strings.Contains(sent, "for the user") || strings.Contains(sent, "for people") || strings.Contains(sent, "uses"), false)
}
