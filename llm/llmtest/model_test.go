package llmtest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func play(t *testing.T, m llm.Model, messages ...llm.Message) (reply *llm.Reply, err error) {
	for chunk, failure := range m.Stream(t.Context(), &llm.Request{Messages: messages}) {
		reply, err = chunk.Reply, failure
	}
	return reply, err
}

func TestModelRefusesABrokenHistoryAndKeepsItsTurn(t *testing.T) {
	m := llmtest.Script(llmtest.Say("ok"))
	m.Facts = llm.Info{Window: 100, Media: []string{}}
	hi := llm.NewMessage(llm.User, "Hi")
	call := func(id, args string) llm.Message {
		return llm.Message{Role: llm.Assistant, Parts: []llm.Part{{Kind: llm.CallPart, Call: &llm.Call{ID: id, Name: "f", Args: []byte(args)}}}}
	}
	result := llm.Message{Role: llm.Tool, Parts: []llm.Part{{Kind: llm.ResultPart, Result: &llm.Result{CallID: "a"}}}}
	for want, history := range map[string][]llm.Message{
		"no messages":      nil,
		"is empty":         {{Role: llm.User}},
		"UTF-8":            {llm.NewMessage(llm.User, "\xff")},
		"last message":     {hi, call("a", "{}")},
		"has no result":    {hi, call("a", "{}"), hi},
		"don't answer":     {hi, call("b", "{}"), result},
		"an id of its own": {hi, call("", "{}"), result},
		"no JSON object":   {hi, call("a", "{"), result},
		"image/png":        {llm.NewMessage(llm.User, "", &llm.Media{Type: "image/png", Data: []byte("x")})},
		"context_overflow": {llm.NewMessage(llm.User, strings.Repeat("x", 500))},
	} {
		if _, err := play(t, m, history...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if reply, err := play(t, m, hi, call("a", "{}"), result); err != nil || reply.Message.Text() != "ok" {
		t.Errorf("got %+v, %v", reply, err)
	}
	if _, err := play(t, m, hi); !strings.Contains(fmt.Sprint(err), "ran out") {
		t.Errorf("after the last turn: %v", err)
	}
}
