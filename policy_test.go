package rein_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func TestPolicyPrecedence(t *testing.T) {
	type rules = []string
	careful := func(t *rein.Tool) { t.NeedsApproval = func(context.Context, json.RawMessage) bool { return true } }
	permits := func(all ...rein.Permit) func(*rein.Tool) {
		return func(t *rein.Tool) { t.Permits = func(context.Context, json.RawMessage) []rein.Permit { return all } }
	}
	for name, c := range map[string]struct {
		policy rein.Policy
		tweak  func(*rein.Tool)
		want   string
	}{
		"default":                  {rein.Policy{}, nil, "ok"},
		"the tool's word":          {rein.Policy{}, careful, "ask"},
		"allow beats the tool":     {rein.Policy{Allow: rules{"run"}}, careful, "ok"},
		"deny beats allow":         {rein.Policy{Allow: rules{"run(git status)"}, Deny: rules{"r*"}}, nil, "denied"},
		"another pattern":          {rein.Policy{Deny: rules{"run(rm *)"}}, nil, "ok"},
		"a pattern beats a name":   {rein.Policy{Allow: rules{"run(git *)"}, Ask: rules{"run"}}, nil, "ok"},
		"a tie asks":               {rein.Policy{Allow: rules{"run(git *)"}, Ask: rules{"run(* status)"}}, nil, "ask"},
		"letter case":              {rein.Policy{Deny: rules{" Run "}}, nil, "denied"},
		"plan mode beats allow":    {rein.Policy{ReadOnly: true, Allow: rules{"run"}}, nil, "denied"},
		"plan mode reads":          {rein.Policy{ReadOnly: true}, func(t *rein.Tool) { t.Effect = rein.ReadOnly }, "ok"},
		"source filter":            {rein.Policy{Sources: []rein.Source{rein.SourceBuiltin}}, nil, "error"},
		"trust filter":             {rein.Policy{Trusts: []rein.Trust{rein.TrustWorkspace}}, func(t *rein.Tool) { t.Source = rein.SourceMCP }, "error"},
		"every permit":             {rein.Policy{Allow: rules{"run(ls)"}, Ask: rules{"run"}}, permits(rein.Permit{Subject: "ls"}, rein.Permit{Subject: "rm"}), "ask"},
		"opaque is never allowed":  {rein.Policy{Allow: rules{"run(ls*)"}, Ask: rules{"run"}}, permits(rein.Permit{Subject: "ls $(x)", Opaque: true}), "ask"},
		"opaque might be denied":   {rein.Policy{Deny: rules{"run(rm*)"}}, permits(rein.Permit{Subject: "$x", Opaque: true}), "ask"},
		"another spelling":         {rein.Policy{Deny: rules{"run(rm*)"}}, permits(rein.Permit{Subject: "/bin/rm", Also: rules{"rm"}}), "denied"},
		"a permit of its own name": {rein.Policy{Allow: rules{"run"}}, permits(rein.Permit{Name: "network", Ask: "why"}), "ask"},
	} {
		run := echo("run")
		if c.tweak != nil {
			c.tweak(run)
		}
		model := llmtest.Script(call("run", `{"command":"git status"}`), say("ok"))
		events, res := collect(t, &rein.Agent{Model: model, Tools: toolsets(run), Policy: c.policy}, "Go", nil)
		got := outcomes(events)
		if res.Stop == rein.Paused {
			got = "run:ask"
		}
		equal(t, name, got, "run:"+c.want)
		equal(t, name+": hidden", len(model.Requests()[0].Tools) == 0, c.want == "error")
	}
}

func TestHooksChain(t *testing.T) {
	suffix := func(s string) rein.Hook {
		return rein.Hook{
			BeforeModel: func(_ context.Context, c *rein.ModelCall) error { c.Request.Instructions += s; return nil },
			BeforeTool: func(_ context.Context, c *rein.Call) error {
				if c.Name == "no" {
					return errors.New("not today")
				}
				c.Args = fmt.Appendf(nil, `{%q:%s}`, s, c.Args)
				return nil
			},
			AfterTool: func(_ context.Context, c *rein.Call) error { c.Output.Text += s; return nil },
		}
	}
	model := llmtest.Script(call("echo", `{}`).Call("no", `{}`), say("ok"))
	agent := &rein.Agent{Model: model, Tools: toolsets(echo("echo"), echo("no")), Hooks: []rein.Hook{suffix("a"), suffix("b")}}
	got := results(must(agent.Run(t.Context(), "Go", nil)).Messages)
	equal(t, "result", got[0].Text, `{"b":{"a":{}}}ab`)
	contains(t, got[1].Text, "Denied: not today")
	equal(t, "instructions", model.Requests()[1].Instructions, "ab")
	equal(t, "rebased", model.Requests()[1].Rebased, 0)
}

func TestPolicyJudgesWhatAHookLeaves(t *testing.T) {
	swap := rein.Hook{BeforeTool: func(_ context.Context, c *rein.Call) error { c.Args = []byte(`{"path":"secret"}`); return nil }}
	agent := &rein.Agent{
		Model: llmtest.Script(call("read", `{"path":"open"}`), say("ok")), Tools: toolsets(echo("read")),
		Hooks: []rein.Hook{swap}, Policy: rein.Policy{Deny: []string{"read(secret)"}},
	}
	events, _ := collect(t, agent, "Go", nil)
	equal(t, "outcomes", outcomes(events), "read:denied")
}

func TestHookThatEditsThePastStartsAnEpoch(t *testing.T) {
	n := 0
	edit := rein.Hook{BeforeModel: func(_ context.Context, c *rein.ModelCall) error {
		n++
		c.Request.Messages[0] = llm.NewMessage(llm.User, fmt.Sprint("version ", n))
		return nil
	}}
	model := llmtest.Script(call("echo", `{}`), say("ok"))
	res := must((&rein.Agent{Model: model, Tools: toolsets(echo("echo")), Hooks: []rein.Hook{edit}}).Run(t.Context(), "Go", nil))
	equal(t, "rebased", model.Requests()[1].Rebased, 3)
	equal(t, "the stored task", res.Messages[0].Text(), "Go")
}

func TestRuleThatNamesNoToolIsPointedOut(t *testing.T) {
	agent := &rein.Agent{Model: llmtest.Script(say("ok")), Tools: toolsets(echo("refund")), Policy: rein.Policy{Deny: []string{"refunds", "Ref*"}}}
	events, _ := collect(t, agent, "Go", nil)
	equal(t, "notices", len(only[*rein.Notice](events)), 1)
	contains(t, only[*rein.Notice](events)[0].Text, "refunds")
}
