package server_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/server"
)

// paint is a reply that calls the front-end tool of [fromPage].
func paint() llmtest.Turn {
	return llmtest.Turn{Calls: []*llm.Call{llm.NewCall("p", "paint", []byte("{}"))}}
}

// fromPage is a request from a page with one tool. Any messages follow the reply that called it.
func fromPage(session, messages string) string {
	if messages != "" {
		messages = `,{"id":"2","role":"assistant","toolCalls":[{"id":"p","type":"function","function":{"name":"paint","arguments":"{}"}}]},` + messages
	}
	return fmt.Sprintf(`{"threadId":%q,"tools":[{"name":"paint","parameters":null}],"messages":[{"id":"1","role":"user","content":"paint"}%s]}`, idOf(session), messages)
}

const painted = `{"id":"3","role":"tool","toolCallId":"p","content":"blue"}`

func TestFrontEndResultSentAgainResumesOrIsAnsweredFromTheJournal(t *testing.T) {
	model := llmtest.Script(paint(), llmtest.Turn{Err: &llm.Error{Kind: llm.ErrQuota, Message: "no credit"}}, say("Painted."))
	c := serve(t, &rein.Agent{Model: model}, server.Options{})
	s := c.create()
	has(t, c.do(200, "POST /v1/agui", fromPage(s, "")).body, `"pendingToolCallIds":["p"]`)
	has(t, c.do(200, "POST /v1/agui", fromPage(s, painted)).body, "no credit")
	for range 2 {
		again := c.do(200, "POST /v1/agui", fromPage(s, painted))
		is(t, "text", spoken(again), "Painted.")
		lacks(t, again.body, "TOOL_CALL", "RUN_ERROR")
	}
	is(t, "model calls", len(model.Requests()), 3)
}

func TestFrontEndCallThatFailsOrIsPassedOverIsAnErrorForTheModel(t *testing.T) {
	for next, want := range map[string]string{
		`{"id":"3","role":"tool","toolCallId":"p","content":"","error":"no brush"}`: "no brush",
		`{"id":"3","role":"user","content":"never mind"}`:                           "the user went on",
	} {
		model := llmtest.Script(paint(), say("I see."))
		c := serve(t, &rein.Agent{Model: model}, server.Options{})
		s := c.create()
		c.do(200, "POST /v1/agui", fromPage(s, ""))
		is(t, "text", spoken(c.do(200, "POST /v1/agui", fromPage(s, next))), "I see.")
		result := model.Requests()[1].Messages[2].Parts[0].Result
		has(t, fmt.Sprint(result.IsError, " ", result.Text), "true ", want)
	}
}

func TestHostsApproverDecidesAllButFrontEndCalls(t *testing.T) {
	agent := parrot(newGate())
	agent.Model = llmtest.Script(paint().Call("mail", `{"to":"bo"}`), call("mail", `{"to":"cy"}`), say("Done."))
	agent.Approver = func(_ context.Context, q *rein.Question) (rein.Decision, error) {
		return rein.Decision{Approve: string(q.Args) == `{"to":"cy"}`, Reason: "the host forbids " + q.Tool}, nil
	}
	c := serve(t, agent, server.Options{})
	s := c.create()
	first := c.do(200, "POST /v1/agui", fromPage(s, "")).body
	has(t, first, `"pendingToolCallIds":["p"]`)
	lacks(t, first, "interrupt")
	is(t, "text", spoken(c.do(200, "POST /v1/agui", fromPage(s, painted))), "Done.")
	has(t, c.transcript(s), "the host forbids mail", "blue", "sent to cy")
	lacks(t, c.transcript(s), "forbids paint", "sent to bo", "No decision")
}
