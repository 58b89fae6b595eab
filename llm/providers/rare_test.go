package providers_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rein/rein/llm"
)

// This file has forms that hosts send or take, and that no recording holds.

func TestAnErrorInAnyPlaceOfAStreamIsAnError(t *testing.T) {
	for event, format := range map[string]string{
		`{"choices":[{"delta":{},"error":{"code":503,"message":"Try later"},"finish_reason":"error"}]}`: "chat",
		`{"choices":[{"delta":{},"finish_reason":"stop"}],"x_groq":{"error":"overloaded"}}`:             "chat",
		`{"type":"error","code":"server_is_overloaded","message":"Try later"}`:                          "responses",
		`{"error":{"code":503,"message":"Try later"}}`:                                                  "responses",
		`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`:                   "anthropic",
	} {
		s := samples[format]
		t.Run(format, func(t *testing.T) {
			_ = failure(t, decode(t, format, s.text("Hel")+sse(event)+s.end).err, llm.ErrOverloaded, true)
		})
	}
	if got := decode(t, "chat", sse(`{"choices":[{"delta":{},"finish_reason":"content_filter"}]}`, "[DONE]")); got.err != nil || got.Stop != llm.StopRefusal {
		t.Errorf("a filtered reply gave %+v, %v", got.Reply, got.err)
	}
}

func TestWhatAGatewayAttachesToACallGoesBackWithIt(t *testing.T) {
	extra := `"extra_content":{"google":{"thought_signature":"c2ln"}}`
	h := serve(t, respond(200, sse(`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"{}"},`+extra+`}]},"finish_reason":"tool_calls"}]}`, "[DONE]")))
	history := followUp(t, mustAsk(t, h.model(t, "compatible/one"), nil).Reply)
	for name, want := range map[string]string{"compatible/one": extra, "compatible/another": "!extra_content"} {
		mustAsk(t, h.model(t, name), &llm.Request{Messages: history})
		has(t, h.last(), want)
	}
}

func TestAClaudeCallMayComeWholeInItsFirstEvent(t *testing.T) {
	got := decode(t, "anthropic", sse(`{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"a","name":"f","input":{"q":"x"}}}`,
		`{"type":"content_block_stop","index":0}`, `{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`, `{"type":"message_stop"}`))
	if got.err != nil || string(got.Message.Calls()[0].Args) != `{"q":"x"}` {
		t.Errorf("got %+v, %v", got.Reply, got.err)
	}
}

func TestHostedToolsTakeEachChatHostsForm(t *testing.T) {
	h := serve(t, respond(200, samples["chat"].reply("ok")))
	for name, want := range map[string]string{"openrouter/m": `"plugins":[{"id":"web"}]`, "groq/m": `{"type":"browser_search"}`, "compatible/m": `"web_search_options":{}`} {
		mustAsk(t, h.model(t, name), &llm.Request{Settings: llm.Settings{Hosted: []llm.HostedTool{{Name: llm.WebSearch}, {Name: llm.CodeExecution}, {Name: "own"}}}})
		has(t, h.last(), want, `{"type":"code_interpreter"},{"type":"own"}`)
	}
}

func TestALongRequestAndAnOwnKeyCostWhatTheyDo(t *testing.T) {
	price := &llm.Price{Input: 1, Long: &llm.Price{Input: 3}, LongAbove: 1e6}
	if short, long := *price.Cost(llm.Usage{Input: 1e6}), *price.Cost(llm.Usage{Input: 2e6}); short != 1 || long != 6 {
		t.Errorf("they cost %v and %v", short, long)
	}
	body := samples["chat"].text("ok") + sse(`{"choices":[{"delta":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"cost":0.25,"is_byok":true,"cost_details":{"upstream_inference_cost":5}}}`)
	if got := mustAsk(t, offline(t, "openrouter/m", canned(body)), nil); *got.Cost != 5.25 {
		t.Errorf("with an own key it cost %v", *got.Cost)
	}
}

func TestABaseURLKeepsItsQueryAndATokenMayFail(t *testing.T) {
	h := serve(t, respond(429, `{}`, "Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)))
	m := open(t, wires["gemini"], llm.Options{BaseURL: h.URL + "/v1?tenant=a", Client: h.Client()})
	if wait := failure(t, ask(t, m, nil).err, llm.ErrRateLimit, true).RetryAfter; wait < 50*time.Minute {
		t.Errorf("a date an hour away gave %v", wait)
	}
	has(t, h.requests[0].URL.RawQuery, "tenant=a&alt=sse")
	m = open(t, wires["chat"], llm.Options{BaseURL: h.URL, Token: func(context.Context) (string, error) { return "", errors.New("expired") }})
	has(t, failure(t, ask(t, m, nil).err, llm.ErrAuth, false).Message, "expired")
}

// endless answers with its text, over and over.
type endless struct {
	text string
	at   int
}

func (e *endless) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(e)}, nil
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestAReplyWithoutEndIsRefused(t *testing.T) {
	filler := strings.Repeat("x", 1<<20)
	for what, text := range map[string]string{
		"a line":   "data: " + filler,
		"an event": "data: " + filler + "\n",
		"a call":   sse(`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"` + filler + `"}}]}}]}`),
	} {
		t.Run(what, func(t *testing.T) {
			has(t, failure(t, ask(t, offline(t, wires["chat"], &endless{text: text}), nil).err, llm.ErrServer, false).Message, "over the limit")
		})
	}
}
