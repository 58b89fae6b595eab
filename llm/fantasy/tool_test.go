package fantasy_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	charm "charm.land/fantasy"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/fantasy"
	"github.com/rein/rein/llm/llmtest"
)

func TestToolGetsCheckedArgumentsAndKeepsItsMetadata(t *testing.T) {
	tool := fantasy.Tool(charm.NewParallelAgentTool("weather", "Tells the weather.", func(_ context.Context, _ place, call charm.ToolCall) (charm.ToolResponse, error) {
		return charm.WithResponseMetadata(charm.NewTextResponse(call.ID), map[string]int{"age": 3}), nil
	}))
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Call("weather", `{}`), llmtest.Call("weather", `{"city":"Oslo"}`), llmtest.Say("Done.")), Tools: []rein.Toolset{tool}}
	var ends []*rein.ToolEnd
	for event, err := range agent.Stream(t.Context(), "Go.", nil) {
		if err != nil {
			t.Fatal(err)
		} else if end, ok := event.(*rein.ToolEnd); ok {
			ends = append(ends, end)
		}
	}
	if !tool.Parallel || !strings.Contains(ends[0].Text, "city") || ends[1].Text != ends[1].Call || string(ends[1].Data) != `{"age":3}` {
		t.Errorf("got %+v and %+v", ends[0], ends[1])
	}
}

func TestToolEndsTheRunAsItWouldInFantasy(t *testing.T) {
	for want, answer := range map[error]func(place) (charm.ToolResponse, error){
		io.ErrClosedPipe:    func(place) (charm.ToolResponse, error) { return charm.ToolResponse{}, io.ErrClosedPipe },
		fantasy.ErrStopTurn: func(place) (charm.ToolResponse, error) { return charm.ToolResponse{StopTurn: true}, nil },
	} {
		agent := &rein.Agent{Model: llmtest.Script(llmtest.Call("weather", `{"city":"Oslo"}`)), Tools: weather(answer)}
		if _, err := agent.Run(t.Context(), "Go.", nil); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

type unwritable struct{ charm.AgentTool }

func (unwritable) Info() charm.ToolInfo {
	return charm.ToolInfo{Name: "odd", Parameters: map[string]any{"x": func() {}}}
}

func TestToolWithNoJSONSchemaIsReported(t *testing.T) {
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("Hi.")), Tools: []rein.Toolset{fantasy.Tool(unwritable{})}}
	if _, err := agent.Run(t.Context(), "Go.", nil); err == nil || !strings.Contains(err.Error(), "odd") {
		t.Errorf("got %v", err)
	}
}

func TestAToolsTimeoutGoesToTheModel(t *testing.T) {
	tool := fantasy.Tool(charm.NewAgentTool("wait", "Waits.", func(ctx context.Context, _ struct{}, _ charm.ToolCall) (charm.ToolResponse, error) {
		<-ctx.Done()
		return charm.ToolResponse{}, ctx.Err()
	}))
	tool.Timeout = time.Millisecond
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Call("wait", `{}`), llmtest.Say("Too slow.")), Tools: []rein.Toolset{tool}}
	if res := run(t, agent, nil); res.Text != "Too slow." || res.Stats.Tools["wait"].Errors != 1 {
		t.Errorf("got %q, %+v", res.Text, res.Stats.Tools)
	}
}
