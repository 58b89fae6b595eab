package fantasy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"image"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	charm "charm.land/fantasy"
	"charm.land/fantasy/providers/anthropic"
	"charm.land/fantasy/providers/google"
	"charm.land/fantasy/providers/openai"
	"charm.land/fantasy/providers/openaicompat"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/fantasy"
	"github.com/rein/rein/llm/llmtest"
)

var providers = []string{"chat", "responses", "compatible", "anthropic", "google"}

// connect puts one of Fantasy's own providers in front of a fake server.
func connect(t *testing.T, name string, script llm.Model, opts *fantasy.Options) (llm.Model, *llmtest.Server) {
	server := llmtest.NewServer(t, script)
	return reach(t, name, server.URL, opts), server
}

func reach(t *testing.T, name, url string, opts *fantasy.Options) llm.Model {
	root := strings.TrimSuffix(url, "/v1")
	var provider charm.Provider
	model := "gpt-4o"
	switch name {
	case "chat":
		provider = must(openai.New(openai.WithBaseURL(url), openai.WithAPIKey("key")))
	case "responses":
		provider = must(openai.New(openai.WithBaseURL(url), openai.WithAPIKey("key"), openai.WithUseResponsesAPI()))
	case "compatible":
		provider, model = must(openaicompat.New(openaicompat.WithBaseURL(url), openaicompat.WithAPIKey("key"))), "deepseek-reasoner"
	case "anthropic":
		provider, model = must(anthropic.New(anthropic.WithBaseURL(root), anthropic.WithAPIKey("key"))), "claude-sonnet-4-5"
	case "google":
		provider, model = must(google.New(google.WithBaseURL(root), google.WithGeminiAPIKey("key"))), "gemini-3-pro-preview"
	}
	return fantasy.Model(must(provider.LanguageModel(t.Context(), model)), opts)
}

func eachProvider(t *testing.T, test func(t *testing.T, name string)) {
	for _, name := range providers {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, name) })
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func run(t *testing.T, agent *rein.Agent, opts *rein.Options) *rein.Result {
	t.Helper()
	res, err := agent.Run(t.Context(), "Go.", opts)
	if err != nil {
		t.Fatal(err)
	}
	return res
}

type place struct {
	City string `json:"city" description:"where"`
}

func weather(answer func(place) (charm.ToolResponse, error)) []rein.Toolset {
	return []rein.Toolset{fantasy.Tool(charm.NewAgentTool("weather", "Tells the weather.", func(_ context.Context, in place, _ charm.ToolCall) (charm.ToolResponse, error) {
		return answer(in)
	}))}
}

func sunny(in place) (charm.ToolResponse, error) {
	if in.City == "Atlantis" {
		return charm.NewTextErrorResponse("no such city"), nil
	}
	return charm.NewTextResponse("sunny in " + in.City), nil
}

func picture() []byte {
	var out bytes.Buffer
	_ = png.Encode(&out, image.NewGray(image.Rect(0, 0, 4, 4)))
	return out.Bytes()
}

func TestAgentCallsToolsThroughEachProvider(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		first := llmtest.Call("weather", `{"city":"Oslo"}`).Call("weather", `{"city":"Atlantis"}`)
		first.Reasoning, first.Text = "Two cities.", "Looking."
		script := llmtest.Script(first, llmtest.Say("Sunny, mostly."))
		model, server := connect(t, name, script, nil)
		agent := &rein.Agent{Model: model, Instructions: "Be brief.", Tools: weather(sunny), Settings: llm.Settings{Temperature: new(0.5), MaxOutputTokens: 2000}}
		streamed := ""
		for event, err := range agent.Stream(t.Context(), "Go.", nil) {
			if err != nil {
				t.Fatal(err)
			} else if text, ok := event.(*rein.Text); ok {
				streamed += text.Delta
			}
		}
		// A refusal by the strict server would show as a third body.
		if streamed != "Looking.Sunny, mostly." || len(server.Bodies()) != 2 {
			t.Fatalf("got %q after %d requests", streamed, len(server.Bodies()))
		}
		req := script.Requests()[1]
		results := req.Messages[2].Parts
		if !strings.Contains(results[0].Result.Text, "sunny in Oslo") || !strings.Contains(results[1].Result.Text, "no such city") ||
			req.Instructions != "Be brief." || *req.Temperature != 0.5 || req.MaxOutputTokens != 2000 || !bytes.Contains(req.Tools[0].Schema, []byte(`"required":["city"]`)) {
			t.Errorf("the server got %s", server.Bodies()[1])
		}
	})
}

func TestUsageAndCostAreCountedAlike(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		script := llmtest.Script(llmtest.Turn{Text: "Hi.", Usage: llm.Usage{Input: 1000, CacheRead: 600, Output: 50, Reasoning: 20}})
		model, _ := connect(t, name, script, &fantasy.Options{Info: llm.Info{Price: &llm.Price{Input: 1000, CacheRead: 500, Output: 6000}}})
		if res := run(t, &rein.Agent{Model: model}, nil); res.Usage.Input != 1000 || res.Usage.CacheRead != 600 || res.Usage.Output != 50 || *res.Cost != 1 {
			t.Errorf("got %+v for %v", res.Usage, *res.Cost)
		}
	})
}

func TestHistoryMovesBetweenProviders(t *testing.T) {
	var history []llm.Message
	for _, name := range slices.Concat(providers, providers) {
		turn := llmtest.Call("weather", `{"city":"Oslo"}`)
		turn.Reasoning = "Thought of " + name
		model, server := connect(t, name, llmtest.Script(turn, llmtest.Say("Done.")), nil)
		history = run(t, &rein.Agent{Model: model, Tools: weather(sunny)}, &rein.Options{History: history}).Messages
		body := server.Bodies()[0]
		if len(server.Bodies()) != 2 || bytes.Count(body, []byte("Thought of ")) != bytes.Count(body, []byte(turn.Reasoning)) {
			t.Errorf("%s got %d requests, starting with %s", name, len(server.Bodies()), body)
		}
	}
}

func TestImagesArriveFromUsersAndTools(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		script := llmtest.Script(llmtest.Call("weather", `{"city":"Oslo"}`), llmtest.Say("Grey."))
		model, _ := connect(t, name, script, nil)
		tools := weather(func(place) (charm.ToolResponse, error) { return charm.NewImageResponse(picture(), "image/png"), nil })
		run(t, &rein.Agent{Model: model, Tools: tools}, &rein.Options{Media: []*llm.Media{{Data: picture()}}})
		images := 0
		for _, m := range script.Requests()[1].Messages {
			for _, p := range m.Parts {
				if p.Media != nil && bytes.Equal(p.Media.Data, picture()) {
					images++
				}
			}
		}
		if images != 2 {
			t.Errorf("%d images arrived", images)
		}
	})
}

func TestTypedAnswerAndToolChoice(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		script := llmtest.Script(llmtest.Say(`{"city":"Oslo"}`))
		model, _ := connect(t, name, script, nil)
		agent := &rein.Agent{Model: model, Tools: weather(sunny), Settings: llm.Settings{ToolChoice: llm.ToolChoice{None: true}}}
		got, _, err := rein.RunAs[place](t.Context(), agent, "Where?", nil)
		if req := script.Requests()[0]; err != nil || got.City != "Oslo" || !strings.Contains(req.Instructions, `"city"`) || !req.ToolChoice.None {
			t.Errorf("got %v, %v from %+v", got, err, req)
		}
	})
}

func TestFailuresKeepTheirKind(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		for _, kind := range []llm.ErrorKind{llm.ErrAuth, llm.ErrRateLimit, llm.ErrQuota, llm.ErrOverloaded, llm.ErrContextOverflow, llm.ErrInvalidRequest, llm.ErrServer} {
			// Fantasy's provider for Gemini drops the details that mark a quota and a wait.
			if name == "google" && kind == llm.ErrQuota {
				continue
			}
			model, _ := connect(t, name, llmtest.Func(func(*llm.Request) llmtest.Turn {
				return llmtest.Turn{Err: &llm.Error{Kind: kind, Message: "no", RetryAfter: 7 * time.Second}}
			}), nil)
			var err error
			for _, err = range model.Stream(t.Context(), &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Go.")}}) {
				continue
			}
			got, ok := errors.AsType[*llm.Error](err)
			if !ok || got.Kind != kind || got.Status < 400 || kind == llm.ErrRateLimit && name != "google" && got.RetryAfter != 7*time.Second {
				t.Errorf("%s became %#v", kind, got)
			}
		}
	})
}

func TestCutStreamIsRetriedAndItsCallNotRun(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		cut := llmtest.Call("weather", `{"city":"Oslo"}`)
		cut.Cut = true
		model, _ := connect(t, name, llmtest.Script(cut, llmtest.Say("Whole.")), nil)
		if res := run(t, &rein.Agent{Model: model, Tools: weather(sunny)}, nil); res.Text != "Whole." || len(res.Stats.Tools) > 0 {
			t.Errorf("got %q, %+v", res.Text, res.Stats.Tools)
		}
	})
}

func TestOutputLimitIsNoSuccess(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		model, _ := connect(t, name, llmtest.Func(func(*llm.Request) llmtest.Turn { return llmtest.Turn{Text: "Half", Stop: llm.StopLength} }), nil)
		if _, err := (&rein.Agent{Model: model}).Run(t.Context(), "Go.", nil); !errors.Is(err, rein.Truncated) {
			t.Errorf("got %v", err)
		}
	})
}

func TestBreakingOutHangsUpAndSilenceIsBounded(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		held := make(chan context.Context, 2)
		script := llmtest.Func(func(*llm.Request) llmtest.Turn {
			return llmtest.Turn{Text: "Well, let me see.", Wait: func(ctx context.Context) { held <- ctx; <-ctx.Done() }}
		})
		model, _ := connect(t, name, script, nil)
		request := t.Context()
		for _, err := range model.Stream(t.Context(), &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Go.")}}) {
			if err == nil {
				request = <-held
			}
			break
		}
		select {
		case <-request.Done():
		case <-time.After(30 * time.Second):
			t.Error("the request is still open")
		}
		model, _ = connect(t, name, script, &fantasy.Options{StallTimeout: 50 * time.Millisecond})
		if _, err := (&rein.Agent{Model: model, Limits: rein.Limits{Retries: -1}}).Run(t.Context(), "Go.", nil); err == nil || !strings.Contains(err.Error(), "Timeout") {
			t.Errorf("got %v", err)
		}
	})
}

func TestSettingsArePassedOnOrRefused(t *testing.T) {
	model, server := connect(t, "chat", llmtest.Func(func(*llm.Request) llmtest.Turn { return llmtest.Say("Hi.") }),
		&fantasy.Options{Call: charm.Call{ProviderOptions: openai.NewProviderOptions(&openai.ProviderOptions{User: new("ada")})}})
	run(t, &rein.Agent{Model: model}, nil)
	if info := llm.Describe(model); !bytes.Contains(server.Bodies()[0], []byte(`"user":"ada"`)) || info.Name != "fantasy/openai/gpt-4o" || info.Window == 0 {
		t.Errorf("%+v sent %s", info, server.Bodies()[0])
	}
	for want, settings := range map[string]llm.Settings{
		"Effort": {Effort: "high"}, "Extra": {Extra: map[string]any{"seed": 1}}, "web_search": {Hosted: []llm.HostedTool{{Name: llm.WebSearch}}},
	} {
		if _, err := (&rein.Agent{Model: model, Settings: settings}).Run(t.Context(), "Go.", nil); !errors.Is(err, llm.ErrInvalidRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}

// A custom model is one that a user wrote for Fantasy.
type custom struct {
	charm.LanguageModel
	answer func(charm.Call) []charm.StreamPart
}

func (custom) Provider() string { return "own" }
func (custom) Model() string    { return "model" }
func (c custom) Stream(_ context.Context, call charm.Call) (charm.StreamResponse, error) {
	return slices.Values(c.answer(call)), nil
}

func TestBinarySignaturesAndHostedStepsComeBack(t *testing.T) {
	const signature = "\x00\xff\xfe\x80"
	var last charm.Call
	agent := &rein.Agent{Model: fantasy.Model(custom{answer: func(call charm.Call) []charm.StreamPart {
		last = call
		return []charm.StreamPart{
			{Type: charm.StreamPartTypeReasoningStart},
			{Type: charm.StreamPartTypeReasoningEnd, ProviderMetadata: charm.ProviderMetadata{google.Name: &google.ReasoningMetadata{Signature: signature}}},
			{Type: charm.StreamPartTypeToolCall, ID: "s1", ToolCallName: "web_search", ToolCallInput: `{"query":"x"}`, ProviderExecuted: true},
			{Type: charm.StreamPartTypeToolResult, ID: "s1", ToolCallName: "web_search", ProviderExecuted: true},
			{Type: charm.StreamPartTypeTextDelta, Delta: "Found."},
			{Type: charm.StreamPartTypeSource, URL: "https://example.com"},
			{Type: charm.StreamPartTypeFinish, FinishReason: charm.FinishReasonStop},
		}
	}}, nil)}
	history := run(t, agent, nil).Messages
	if cited := history[1].Parts[3].Citations; len(cited) != 1 || cited[0].URL != "https://example.com" {
		t.Errorf("the sources are %v", cited)
	}
	run(t, agent, &rein.Options{History: history})
	parts := last.Prompt[1].Content
	call, result := parts[1].(charm.ToolCallPart), parts[2].(charm.ToolResultPart)
	if parts[0].Options()[google.Name].(*google.ReasoningMetadata).Signature != signature ||
		!call.ProviderExecuted || call.Input != `{"query":"x"}` || !result.ProviderExecuted || result.ToolCallID != "s1" {
		t.Errorf("got %+v", parts)
	}
}

func TestReplyWithoutAKnownEndingFails(t *testing.T) {
	text := charm.StreamPart{Type: charm.StreamPartTypeTextDelta, Delta: "Half"}
	for _, parts := range [][]charm.StreamPart{nil, {text}, {text, {Type: charm.StreamPartTypeError}}, {text, {Type: charm.StreamPartTypeFinish, FinishReason: charm.FinishReasonOther}}} {
		model := fantasy.Model(custom{answer: func(charm.Call) []charm.StreamPart { return parts }}, nil)
		if _, err := (&rein.Agent{Model: model, Limits: rein.Limits{Retries: -1}}).Run(t.Context(), "Go.", nil); !errors.Is(err, llm.ErrServer) {
			t.Errorf("%+v: got %v", parts, err)
		}
	}
}

func TestADroppedConnectionIsWorthARetry(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		for _, sent := range []string{"", "\n", `data: {"id`} {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if _, _ = io.Copy(io.Discard, r.Body); sent != "" {
					w.Header().Set("Content-Type", "text/event-stream")
					_, _ = io.WriteString(w, sent)
					_ = http.NewResponseController(w).Flush()
				}
				panic(http.ErrAbortHandler)
			}))
			t.Cleanup(server.Close)
			var err error
			for _, err = range reach(t, name, server.URL+"/v1", nil).Stream(t.Context(), &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Go.")}}) {
				continue
			}
			if got, ok := errors.AsType[*llm.Error](err); !ok || !got.Transient || strings.Contains(got.Message, server.URL) {
				t.Errorf("after %q: got %v: %#v", sent, err, got)
			}
		}
	})
}

func TestAForcedToolAndARefusalGetThrough(t *testing.T) {
	eachProvider(t, func(t *testing.T, name string) {
		for _, choice := range []llm.ToolChoice{{Name: "bare"}, {Required: true}} {
			script := llmtest.Script(llmtest.Turn{Text: "No.", Stop: llm.StopRefusal})
			model, _ := connect(t, name, script, nil)
			bare := &rein.Tool{Name: "bare", Run: func(context.Context, json.RawMessage) (any, error) { return "", nil }}
			res, err := (&rein.Agent{Model: model, Tools: append(weather(sunny), bare), Settings: llm.Settings{ToolChoice: choice}}).Run(t.Context(), "Go.", nil)
			if len(script.Requests()) == 0 {
				t.Fatal(err)
			}
			if got := script.Requests()[0].ToolChoice; got.Name != choice.Name || got.Name == "" && !got.Required || res.Stop != rein.Refused {
				t.Errorf("%+v arrived as %+v, and the run ended %s, %v", choice, got, res.Stop, err)
			}
		}
	})
}
