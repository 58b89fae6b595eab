package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
)

// This file puts a paused run's questions to the client's user. An older client is
// asked during the call. A newer one gets them as a result, and calls again with the answers.

const (
	// maxRounds is how many such results one call may have. The Go SDK's client gives
	// up on the tenth, and its model would never learn how to resume.
	maxRounds = 9
	// parkTime is how long a session keeps its servers and jobs while it waits for that call.
	parkTime = 10 * time.Minute
)

func canElicit(req *sdk.CallToolRequest) bool {
	able := req.ClientCapabilities()
	return able != nil && able.Elicitation != nil && (able.Elicitation.Form != nil || able.Elicitation.URL == nil)
}

// wording shows all the arguments, since they are what is approved.
func wording(q *rein.Question) string {
	if q.Kind != rein.AskApproval {
		return strings.TrimSpace(q.Prompt + "\n" + strings.Join(q.Choices, " | "))
	}
	return strings.TrimSpace(fmt.Sprintf("Allow %s %s?\n%s\n%s", strings.Join(append(q.Agents[:len(q.Agents):len(q.Agents)], q.Tool), ": "), q.Args, q.Prompt, q.Preview))
}

// form asks a question. Accepting it is the yes to an approval or a confirmation.
func form(q *rein.Question) *sdk.ElicitParams {
	schema := map[string]any{"type": "object", "properties": map[string]any{}}
	if q.Kind == rein.AskText || q.Kind == rein.AskChoice {
		field := map[string]any{"type": "string", "title": "Answer"}
		if q.Kind == rein.AskChoice {
			field["enum"] = q.Choices
		}
		schema["properties"], schema["required"] = map[string]any{"answer": field}, []string{"answer"}
	}
	return &sdk.ElicitParams{Message: screen.Escape(wording(q)), RequestedSchema: schema}
}

func forms(res *rein.Result) sdk.InputRequestMap {
	requests := sdk.InputRequestMap{}
	for _, q := range res.Pending {
		requests[q.ID] = form(&q)
	}
	return requests
}

// elicit asks one question after another, until one gets no answer.
func elicit(ctx context.Context, client *sdk.ServerSession, res *rein.Result) sdk.InputResponseMap {
	answers := sdk.InputResponseMap{}
	for _, q := range res.Pending {
		answer, err := client.Elicit(ctx, form(&q))
		if err != nil || answer.Action == "cancel" {
			break
		}
		answers[q.ID] = answer
	}
	return answers
}

// decide applies the answers, and reports whether they settled every open question.
func (v *visit) decide(ctx context.Context, req *sdk.CallToolRequest, answers sdk.InputResponseMap) (all bool) {
	by := "the user of " + cmp.Or(req.ClientInfo(), &sdk.Implementation{Name: "an MCP client"}).Name
	all = true
	for _, q := range v.Snapshot().Pending {
		answer, _ := answers[q.ID].(*sdk.ElicitResult)
		if answer == nil || answer.Action != "accept" && answer.Action != "decline" {
			all = false
			continue
		}
		d := rein.Decision{By: by}
		if answer.Action == "accept" {
			d.Approve = true
			d.Answer, _ = answer.Content["answer"].(string)
		}
		all = v.Decide(ctx, q.ID, d) == nil && all // a refused answer leaves its question open
	}
	return all
}

// park keeps a paused session open for the call that brings its answers. One that comes later reopens it.
func (s *service) park(v *visit) {
	wait, claim := context.WithTimeout(s.life, parkTime)
	ticket := &ticket{v, claim}
	s.parked.Store(v.ID(), ticket)
	s.parking.Go(func() {
		if <-wait.Done(); s.parked.CompareAndDelete(v.ID(), ticket) {
			_ = v.Close() // the pause is stored, and nobody is left to tell
		}
	})
}

type ticket struct {
	visit *visit
	claim context.CancelFunc
}

func (s *service) unpark(id string) *visit {
	found, ok := s.parked.LoadAndDelete(id)
	if !ok {
		return nil
	}
	found.(*ticket).claim()
	return found.(*ticket).visit
}
