package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
)

const (
	maxFrontTools = 128
	// frontPrompt marks the question whose answer is a front-end tool's result.
	frontPrompt = "This tool runs in the application, which has yet to send its result."
)

var toolName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// A frontEnd is what an AG-UI client brings to a session. A nil one brings nothing.
type frontEnd struct {
	tools   []frontTool
	history []llm.Message // for a session that has none
}

type frontTool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

func isFront(q rein.Question) bool { return q.Prompt == frontPrompt && len(q.Agents) == 0 }

func newFrontEnd(tools []frontTool) (*frontEnd, error) {
	if len(tools) > maxFrontTools {
		return nil, badInput("a run has at most %d front-end tools", maxFrontTools)
	}
	for i, t := range tools {
		if !toolName.MatchString(t.Name) {
			return nil, badInput("the tool name %.100q is not 1 to 64 letters, digits, - or _", t.Name)
		} else if string(t.Parameters) == "null" {
			tools[i].Parameters = nil
		} else if len(t.Parameters) > 0 && t.Parameters[0] != '{' {
			return nil, badInput("the parameters of tool %s are not a JSON Schema object", t.Name)
		}
	}
	return &frontEnd{tools: tools}, nil
}

// keep adds a tool that has a call waiting, which the client may have stopped offering.
func (f *frontEnd) keep(name string) {
	if !slices.ContainsFunc(f.tools, func(t frontTool) bool { return t.Name == name }) {
		f.tools = append(f.tools, frontTool{Name: name})
	}
}

func (f *frontEnd) sameTools(other *frontEnd) bool {
	if other == nil || len(other.tools) == 0 {
		return len(f.tools) == 0
	}
	return reflect.DeepEqual(f.tools, other.tools)
}

// apply gives the agent the tools. Each suspends its call, as a question to the client.
func (f *frontEnd) apply(setup *Setup, opened func() (*rein.Session, error)) {
	if f == nil {
		return
	}
	setup.Options.History = f.history
	agent := &setup.Agent
	agent.Tools = slices.Clip(agent.Tools)
	for _, t := range f.tools {
		agent.Tools = append(agent.Tools, &rein.Tool{
			Name: t.Name, Description: t.Description, Schema: t.Parameters,
			Effect: rein.Idempotent, Parallel: true, Trust: rein.TrustRemote, Run: askFrontEnd,
		})
	}
	if approver := agent.Approver; approver != nil {
		agent.Approver = func(ctx context.Context, q *rein.Question) (rein.Decision, error) {
			if q.Prompt != frontPrompt {
				return approver(ctx, q)
			}
			// Pausing the run now would leave the questions behind this one to the client.
			s, err := opened()
			if err != nil {
				return rein.Decision{}, err
			}
			for _, other := range slices.DeleteFunc(s.Snapshot().Pending, func(q rein.Question) bool { return q.Prompt == frontPrompt }) {
				d, err := approver(ctx, &other)
				if err = cmp.Or(err, ctx.Err()); err == nil {
					err = s.Decide(ctx, other.ID, d)
				}
				if err != nil {
					return d, err
				}
			}
			return rein.Decision{}, rein.Paused
		}
	}
}

func askFrontEnd(ctx context.Context, _ json.RawMessage) (any, error) {
	d, err := rein.CallFrom(ctx).Ask(rein.Question{Prompt: frontPrompt})
	if err == nil && d.Reason != "" {
		err = errors.New(d.Reason)
	}
	return d.Answer, err
}

// blame tells the client of a failure to open that its tools caused.
func (f *frontEnd) blame(err error) error {
	if f != nil && len(f.tools) > 0 && strings.HasPrefix(err.Error(), "two tools are named") {
		return badInput("%v", err)
	}
	return err
}
