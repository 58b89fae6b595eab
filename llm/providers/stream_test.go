package providers_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// A sample has the events of a plain reply on one wire. Delta takes a JSON string.
type sample struct{ begin, delta, end, ping, overload string }

var samples = map[string]sample{
	"chat": {
		delta:    sse(`{"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"gpt-6-sol","choices":[{"index":0,"delta":{"content":%q},"finish_reason":null}]}`),
		end:      sse(`{"choices":[{"delta":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":2}}`, "[DONE]"),
		ping:     ": keep-alive\n\n",
		overload: sse(`{"error":{"code":503,"message":"Try later"}}`),
	},
	"responses": {
		begin:    sse(`{"type":"response.output_item.added","output_index":0,"item":{"type":"message","id":"msg_1"}}`),
		delta:    "event: response.output_text.delta\n" + sse(`{"type":"response.output_text.delta","sequence_number":4,"item_id":"msg_082ac2a584945d9a016a85bf1ac8208196aa","output_index":0,"content_index":0,"delta":%q,"logprobs":[]}`),
		end:      sse(`{"type":"response.output_item.done","output_index":0,"item":{"type":"message","id":"msg_1"}}`, `{"type":"response.completed","response":{"status":"completed","usage":{"input_tokens":9,"output_tokens":2}}}`),
		ping:     sse(`{"type":"keepalive"}`),
		overload: sse(`{"type":"response.failed","response":{"status":"failed","error":{"code":"server_is_overloaded","message":"Try later"}}}`),
	},
	"anthropic": {
		begin:    sse(`{"type":"message_start","message":{"usage":{"input_tokens":9}}}`, `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`),
		delta:    "event: content_block_delta\n" + sse(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":%q}}`),
		end:      sse(`{"type":"content_block_stop","index":0}`, `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":2}}`, `{"type":"message_stop"}`),
		ping:     sse(`{"type":"ping"}`),
		overload: "event: error\n" + sse(`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`),
	},
	"gemini": {
		delta:    sse(`{"candidates":[{"content":{"parts":[{"text":%q}],"role":"model"},"index":0}],"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":1,"totalTokenCount":10},"modelVersion":"gemini-3.8-flash"}`),
		end:      sse(`{"candidates":[{"content":{"parts":[{"text":""}]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":2}}`),
		ping:     sse(`{"usageMetadata":{"promptTokenCount":9}}`),
		overload: sse(`{"error":{"code":503,"status":"UNAVAILABLE","message":"The model is overloaded."}}`),
	},
}

func (s sample) text(text string) string { return s.begin + fmt.Sprintf(s.delta, text) }

func (s sample) reply(text string) string { return s.text(text) + s.end }

func decode(t testing.TB, format, body string) outcome {
	t.Helper()
	return ask(t, offline(t, wires[format], canned(body)), nil)
}

func TestOnlyAFinishedReplyIsASuccess(t *testing.T) {
	eachWire(t, func(t *testing.T, format, _ string) {
		s := samples[format]
		if got := decode(t, format, s.reply("Hello")); got.err != nil || got.Stop != llm.StopEnd || got.Usage != (llm.Usage{Input: 9, Output: 2}) {
			t.Fatalf("got %+v, %v", got.Reply, got.err)
		}
		odd := strings.NewReplacer(`"stop"`, `"odd"`, `"STOP"`, `"ODD"`, "end_turn", "odd", `"completed"`, `"odd"`)
		for what, body := range map[string]string{
			"no body": "", "cut": s.text("Hel"), "cut in an event": s.text("Hel") + s.end[:20], "empty": s.begin + s.end,
			"blank": s.reply(" \n"), "unknown reason": odd.Replace(s.reply("Hello")), "a page": "<html>Bad gateway</html>",
		} {
			t.Run(what, func(t *testing.T) { _ = failure(t, decode(t, format, body).err, llm.ErrServer, true) })
		}
		for _, before := range []string{"", s.text("Hel")} {
			got := decode(t, format, before+s.overload)
			_ = failure(t, got.err, llm.ErrOverloaded, true)
			has(t, got.text, "!later", "!verloaded")
		}
	})
}

func TestEveryKindOfErrorSurvivesEachWire(t *testing.T) {
	eachWire(t, func(t *testing.T, _, name string) {
		for kind, transient := range map[llm.ErrorKind]bool{llm.ErrAuth: false, llm.ErrRateLimit: true, llm.ErrQuota: false,
			llm.ErrOverloaded: true, llm.ErrContextOverflow: false, llm.ErrInvalidRequest: false, llm.ErrServer: true} {
			for _, text := range []string{"", "Hel"} {
				m, _, _ := fake(t, name, llmtest.Turn{Text: text, Err: &llm.Error{Kind: kind, Message: "no"}})
				_ = failure(t, ask(t, m, nil).err, kind, transient)
			}
		}
	})
}

func TestErrorsSayWhetherAndWhenToRetry(t *testing.T) {
	for _, c := range []struct {
		answer    http.HandlerFunc
		kind      llm.ErrorKind
		transient bool
		wait      time.Duration
	}{
		{respond(429, `{}`, "Retry-After", "10800"), llm.ErrRateLimit, true, 3 * time.Hour},
		{respond(429, `{}`, "Retry-After", "9", "Retry-After-Ms", "1500"), llm.ErrRateLimit, true, 1500 * time.Millisecond},
		{respond(429, `[{"error":{"code":429,"details":[{"retryDelay":"12s"}]}}]`), llm.ErrRateLimit, true, 12 * time.Second},
		{respond(429, `{"error":{"type":"insufficient_quota","code":"credit_balance_exhausted"}}`), llm.ErrQuota, false, 0},
		{respond(429, `{"error":{"type":"rate_limit_error","details":{"error_code":"ramp_limit_exceeded"}}}`), llm.ErrRateLimit, true, 0},
		{respond(429, `{"error":{"message":"Too many tokens: reduce the length of the messages"}}`), llm.ErrRateLimit, true, 0},
		{respond(500, `{}`, "X-Should-Retry", "false"), llm.ErrServer, false, 0},
		{respond(422, `{"message":{"detail":[{"msg":"Extra inputs are not permitted"}]}}`), llm.ErrInvalidRequest, false, 0},
		{respond(413, ``), llm.ErrContextOverflow, false, 0},
	} {
		e := failure(t, ask(t, serve(t, c.answer).model(t, wires["chat"]), nil).err, c.kind, c.transient)
		equal(t, "wait", e.RetryAfter, c.wait)
	}
}

// trickle sends first, and then filler every few milliseconds until the client leaves.
func trickle(first, filler string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for text := first; r.Context().Err() == nil; text = filler {
			_, _ = io.WriteString(w, text)
			w.(http.Flusher).Flush()
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func TestAStalledStreamEnds(t *testing.T) {
	eachWire(t, func(t *testing.T, format, name string) {
		s := samples[format]
		silent, pinging := serve(t, trickle(s.text("Hel"), "")), serve(t, trickle(s.text("Hel"), s.ping))
		err := ask(t, open(t, name, llm.Options{BaseURL: silent.URL, IdleTimeout: 50 * time.Millisecond}), nil).err
		has(t, failure(t, err, llm.ErrServer, true).Message, "IdleTimeout")
		err = ask(t, open(t, name, llm.Options{BaseURL: pinging.URL, StallTimeout: 50 * time.Millisecond}), nil).err
		has(t, failure(t, err, llm.ErrServer, true).Message, "StallTimeout")

		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := collect(ctx, t, pinging.model(t, name), &llm.Request{}).err; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("after its context ended, the stream gave %v", err)
		}
	})
}

func TestLeavingAStreamAtAnyChunkLeaksNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	eachWire(t, func(t *testing.T, _, name string) {
		turn := llmtest.Turn{Reasoning: "Let me see", Text: "Looking", Wait: func(ctx context.Context) { <-ctx.Done() }}.Call("f", `{"q":"a"}`)
		server := llmtest.NewServer(t, llmtest.Func(func(*llm.Request) llmtest.Turn { return turn }))
		m := open(t, name, llm.Options{BaseURL: server.URL})
		chunks := m.Stream(t.Context(), &llm.Request{Messages: []llm.Message{user("Hi")}})
		equal(t, "requests before iterating", len(server.Bodies()), 0)
		// The reply never ends, so reaching the call also shows that it is announced early.
		for last, called := 0, false; !called; last++ {
			n := 0
			for chunk, err := range chunks {
				if err != nil {
					t.Fatal(err)
				}
				if called, n = chunk.Call != nil, n+1; n > last {
					break
				}
			}
		}
	})
}

func TestCallsInTheStream(t *testing.T) {
	chat := func(finish string, fragments ...string) string {
		var events []string
		for _, f := range fragments {
			events = append(events, `{"choices":[{"delta":{"tool_calls":[`+f+`]}}]}`)
		}
		end := `{"choices":[{"delta":{},"finish_reason":"` + finish + `"}]}`
		return sse(append(events, end, end, "[DONE]")...)
	}
	claude := func(args, reason string) string {
		return sse(`{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"a","name":"f","input":{}}}`,
			fmt.Sprintf(`{"type":"content_block_delta","index":0,"delta":{"partial_json":%q}}`, args),
			`{"type":"content_block_stop","index":0}`, `{"type":"message_delta","delta":{"stop_reason":"`+reason+`"}}`)
	}
	gemini := func(calls ...string) string {
		return sse(`{"candidates":[{"content":{"parts":[{"functionCall":` + strings.Join(calls, `},{"functionCall":`) + `}]},"finishReason":"STOP"}]}`)
	}
	for _, c := range []struct{ what, format, body, want string }{
		{"one index, two ids", "chat", chat("tool_calls", `{"index":0,"id":"a","function":{"name":"f","arguments":"{\"q\":1}"}}`,
			`{"index":0,"id":"b","function":{"name":"f","arguments":"{\"q\":"}}`, `{"index":0,"function":{"arguments":"2}"}}`), `a f {"q":1};b f {"q":2};`},
		{"interleaved", "chat", chat("stop", `{"index":0,"id":"a","function":{"name":"f","arguments":"{\"q\":"}}`, `{"index":1,"id":"b","function":{"name":"g","arguments":"{}"}}`,
			`{"index":0,"function":{"arguments":"1}"}}`), `a f {"q":1};b g {};`},
		{"no ids", "chat", chat("stop", `{"function":{"name":"f","arguments":"{}"}}`, `{"function":{"name":"f","arguments":"{}"}}`), ` f {}; f {};`},
		{"cut, whatever the reason", "chat", chat("tool_calls", `{"id":"a","function":{"name":"f","arguments":"{\"command\":\"ec"}}`), `a f malformed;`},
		{"bad JSON", "chat", chat("tool_calls", `{"id":"a","function":{"name":"f","arguments":"{q: x}"}}`), `a f malformed;`},
		{"no arguments", "chat", chat("tool_calls", `{"id":"a","function":{"name":"f"}}`), `a f {};`},
		{"cut", "anthropic", claude(`{"command":"ec`, "tool_use"), `a f malformed;`},
		{"cut before its arguments", "anthropic", claude(``, "max_tokens"), `a f malformed;`},
		{"no arguments", "anthropic", claude(``, "tool_use"), `a f {};`},
		{"only in the closing event", "responses", sse(`{"type":"response.completed","response":{"output":[{"type":"function_call","call_id":"a","name":"f","arguments":"{\"q\":1}"},{"type":"function_call","call_id":"b","name":"f","arguments":""}]}}`), `a f {"q":1};b f {};`},
		{"no indexes, all finished at the end", "responses", sse(
			`{"type":"response.output_item.added","item":{"type":"function_call","call_id":"a","name":"f"}}`, `{"type":"response.function_call_arguments.delta","item_id":"a","delta":"{\"q\":1}"}`,
			`{"type":"response.output_item.added","item":{"type":"function_call","call_id":"b","name":"g"}}`, `{"type":"response.function_call_arguments.delta","item_id":"b","delta":"{\"q\":"}`,
			`{"type":"response.output_item.done","item":{"type":"function_call","call_id":"a","name":"f","arguments":"{\"q\":1}"}}`,
			`{"type":"response.output_item.done","item":{"type":"function_call","call_id":"b","name":"g","arguments":"{\"q\":2}"}}`, `{"type":"response.completed"}`), `a f {"q":1};b g {"q":2};`},
		{"values at paths", "gemini", gemini(`{"name":"f","willContinue":true}`,
			`{"willContinue":true,"partialArgs":[{"jsonPath":"$.a[0].b","stringValue":"x\"","willContinue":true},{"jsonPath":"$.a[0].b","stringValue":"y"}]}`,
			`{"partialArgs":[{"jsonPath":"$.a[1]","numberValue":2.5},{"jsonPath":"$['c.d']","boolValue":false},{"jsonPath":"$.e","nullValue":"NULL_VALUE"}]}`),
			` f {"a":[{"b":"x\"y"},2.5],"c.d":false,"e":null};`},
	} {
		t.Run(c.format+"/"+c.what, func(t *testing.T) {
			got, calls := decode(t, c.format, c.body), ""
			if got.err != nil {
				t.Fatal(got.err)
			}
			for _, call := range got.Message.Calls() {
				args := string(call.Args)
				if call.Malformed != "" && args == "{}" {
					args = "malformed"
				}
				calls += fmt.Sprintf("%s %s %s;", call.ID, call.Name, args)
			}
			equal(t, "calls", calls, c.want)
			sent(t, wires[c.format], &llm.Request{Messages: followUp(t, got.Reply)})
		})
	}
}

func TestGeminiEndings(t *testing.T) {
	for _, candidate := range []string{`{"finishReason":"MALFORMED_FUNCTION_CALL"}`, `{"content":{},"finishReason":"STOP"}`, `{"finishReason":"CONTINUATION"}`,
		`{"content":{"parts":[{"functionCall":{"name":"f","partialArgs":[{"jsonPath":"$.a[999999999]","numberValue":1}]}}]},"finishReason":"STOP"}`} {
		_ = failure(t, decode(t, "gemini", sse(`{"candidates":[`+candidate+`]}`)).err, llm.ErrServer, true)
	}
	s := samples["gemini"]
	_ = failure(t, decode(t, "gemini", s.reply("One step")+s.text("and then a cu")).err, llm.ErrServer, true)
	equal(t, "a blocked prompt", decode(t, "gemini", sse(`{"promptFeedback":{"blockReason":"SAFETY"}}`)).Stop, llm.StopRefusal)

	h := serve(t, respond(200, s.text("Hel")+sse(`{"candidates":[{"finishReason":"CONTINUATION","continuationToken":"dG9r"}]}`)), respond(200, s.reply("lo")))
	got := mustAsk(t, h.model(t, wires["gemini"]), nil)
	equal(t, "a continued reply", []any{got.text, got.Usage}, []any{"Hello", llm.Usage{Input: 18, Output: 3}})
	equal(t, "the second request", h.last(), strings.TrimSuffix(h.bodies[0], "}")+`,"continuationToken":"dG9r"}`)
}

func TestUsageIsCountedOnceAndPriced(t *testing.T) {
	const counts = `"input_tokens":1000,"cache_read_input_tokens":100000,"cache_creation_input_tokens":10000`
	s := samples["anthropic"]
	body := strings.Replace(s.text("Hi"), `"input_tokens":9`, counts, 1) + strings.Replace(s.end, `"output_tokens":2`, counts+`,"output_tokens":500`, 1)
	m := open(t, wires["anthropic"], llm.Options{BaseURL: "http://model.invalid", Client: &http.Client{Transport: canned(body)},
		Info: llm.Info{Price: &llm.Price{Input: 2, Output: 10, CacheRead: 0.1, CacheWrite: 2.5}}})
	got := mustAsk(t, m, nil)
	equal(t, "usage", got.Usage, llm.Usage{Input: 111000, Output: 500, CacheRead: 100000, CacheWrite: 10000})
	equal(t, "cost", *got.Cost, 0.042)
	if cost := decode(t, "chat", samples["chat"].reply("Hi")).Cost; cost != nil {
		t.Errorf("an unknown model costs %v", *cost)
	}
	equal(t, "usage of a failed attempt", failure(t, decode(t, "anthropic", s.text("Hel")).err, llm.ErrServer, true).Usage, llm.Usage{Input: 9})
}

func TestHostedSearchesArePaidFor(t *testing.T) {
	for recording, want := range map[string]float64{
		"anthropic/anthropic-pause-turn":        10 * 0.01,
		"responses/openai-web-search-citations": 2 * 0.01, // it also opens pages
		"gemini/google-search-grounding":        0.014,
	} {
		body, err := os.ReadFile(testenv.Shared(t, "recordings/"+recording+"/response.sse"))
		if err != nil {
			t.Fatal(err)
		}
		m := offline(t, wires[path.Dir(recording)], canned(body))
		got := mustAsk(t, m, nil)
		if fee := *got.Cost - *llm.Describe(m).Price.Cost(got.Usage); math.Abs(fee-want) > 1e-9 {
			t.Errorf("%s: the searches cost $%g, want $%g", recording, fee, want)
		}
	}
}
