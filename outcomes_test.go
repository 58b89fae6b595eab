package rein_test

import (
	"context"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
)

func TestModelIsToldWhichCancelledCallMayHaveHadEffects(t *testing.T) {
	g := newGate()
	model := llmtest.Script(call("secret", `{}`).Call("block", `{}`).Call("echo", `{}`), say("ok"))
	s := open(t, &rein.Agent{
		Model: model, Policy: rein.Policy{Deny: []string{"secret"}},
		Tools: toolsets(echo("echo"), echo("secret"), tool("block", rein.SideEffects, g.run)),
	}, "", nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { <-g.entered; cancel() }()
	res, _ := s.Run(ctx, "Go")
	equal(t, "stop", res.Stop, rein.Cancelled)

	must(s.Run(t.Context(), "And now?"))
	got := results(last(model.Requests()).Messages)
	for i, want := range []string{"Denied", "effects are unknown", "never started"} {
		contains(t, got[i].Text, want)
		equal(t, "IsError", got[i].IsError, true)
	}
}
