package otel_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/otel"
)

type recorder struct {
	*tracetest.SpanRecorder
	tracer trace.Tracer
	reader *sdkmetric.ManualReader
}

func record(agent *rein.Agent, content bool) *recorder {
	r := &recorder{SpanRecorder: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r))
	r.tracer = tracers.Tracer("test")
	agent.Hooks = append(agent.Hooks, otel.Hook(&otel.Options{Tracers: tracers, Meters: sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)), Content: content}))
	return r
}

// tree draws the ended spans under a parent, with the type of any error.
func (r *recorder) tree(parent trace.SpanID) string {
	var names []string
	for _, span := range r.Ended() {
		if span.Parent().SpanID() != parent {
			continue
		}
		name := span.Name()
		if span.Status().Code == codes.Error {
			name += "!" + value(span, "error.type")
		}
		if below := r.tree(span.SpanContext().SpanID()); below != "" {
			name += "(" + below + ")"
		}
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

func value(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	attrs := attribute.NewSet(span.Attributes()...)
	if v, ok := attrs.Value(key); ok {
		return v.String()
	}
	return ""
}

func is[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

type none struct{}

// callOnce is a model that calls a tool, and then answers.
func callOnce(tool, args string) *llmtest.Model {
	return llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if len(req.Messages) == 1 {
			return llmtest.Call(tool, args)
		}
		return llmtest.Say("Done.")
	})
}

func TestConcurrentRunsNestUnderTheirOwnCallers(t *testing.T) {
	var r *recorder
	query := rein.Func("query", "", func(ctx context.Context, _ none) (string, error) {
		_, span := r.tracer.Start(ctx, "SELECT")
		span.End()
		return "row", nil
	})
	clerk := &rein.Agent{Name: "clerk", Model: callOnce("query", "{}"), Tools: []rein.Toolset{query}}
	lead := &rein.Agent{Name: "lead", Model: callOnce("clerk", `{"task":"look"}`), Tools: []rein.Toolset{clerk.AsTool()}}
	r = record(lead, false)
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() {
			ctx, caller := r.tracer.Start(t.Context(), "request")
			defer caller.End()
			_, err := lead.Run(ctx, "go", nil)
			is(t, "error", err, nil)
			is(t, "spans", r.tree(caller.SpanContext().SpanID()),
				"invoke_agent lead(chat model, execute_tool clerk(invoke_agent clerk(chat model, execute_tool query(SELECT), chat model)), chat model)")
		})
	}
	all.Wait()
	is(t, "spans left open", len(r.Started())-len(r.Ended()), 0)
}

func TestRequestsHaveTheConventionsAttributesAndMetrics(t *testing.T) {
	model := llmtest.Script(llmtest.Turn{Text: "Hi.", Usage: llm.Usage{Input: 1000, Output: 20, CacheRead: 600}})
	model.Facts = llm.Info{Name: "gemini/flash", Price: &llm.Price{}}
	agent := &rein.Agent{Model: model, Settings: llm.Settings{Temperature: new(0.5), MaxOutputTokens: 99}}
	r := record(agent, false)
	_, err := agent.Run(t.Context(), "go", &rein.Options{Session: "s1"})
	is(t, "error", err, nil)
	is(t, "spans", r.tree(trace.SpanID{}), "invoke_agent(chat flash)")
	chat, run := r.Ended()[0], r.Ended()[1]
	is(t, "kind", chat.SpanKind(), trace.SpanKindClient)
	for key, want := range map[attribute.Key]string{
		"operation.name": "chat", "provider.name": "gcp.gemini", "request.model": "flash", "response.model": "flash", "conversation.id": "s1",
		"request.temperature": "0.5", "request.max_tokens": "99", "response.finish_reasons": `["stop"]`,
		"usage.input_tokens": "1000", "usage.output_tokens": "20", "usage.cache_read.input_tokens": "600",
	} {
		is(t, string(key), value(chat, "gen_ai."+key), want)
	}
	is(t, "the run's tokens", value(run, "gen_ai.usage.input_tokens"), "1000")
	is(t, "the run's cost", value(run, "rein.cost"), "0")

	var data metricdata.ResourceMetrics
	is(t, "error", r.reader.Collect(t.Context(), &data), nil)
	got := map[string]int64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch h := m.Data.(type) {
		case metricdata.Histogram[int64]:
			for _, point := range h.DataPoints {
				kind, _ := point.Attributes.Value("gen_ai.token.type")
				got[m.Name+" "+kind.AsString()] = point.Sum
			}
		case metricdata.Histogram[float64]:
			got[m.Name] = int64(len(h.DataPoints))
		}
	}
	is(t, "metrics", strings.ReplaceAll(fmt.Sprint(got), "gen_ai.client.", ""),
		"map[operation.duration:2 operation.time_to_first_chunk:1 token.usage input:1000 token.usage output:20]")
}

func TestContentIsLeftOutUnlessAskedFor(t *testing.T) {
	for _, content := range []bool{false, true} {
		fail := rein.Func("fail", "", func(context.Context, struct{ Note string }) (string, error) { return "", errors.New("secret-error") })
		agent := &rein.Agent{Instructions: "secret-instructions", Tools: []rein.Toolset{fail}, Model: llmtest.Script(
			llmtest.Say("secret-reply").Call("fail", `{"Note":"secret-argument"}`),
			llmtest.Turn{Err: &llm.Error{Kind: llm.ErrAuth, Message: "secret-refusal"}})}
		r := record(agent, content)
		_, err := agent.Run(t.Context(), "secret-task", nil)
		is(t, "a failure", errors.Is(err, llm.ErrAuth), true)
		is(t, "spans", r.tree(trace.SpanID{}), "invoke_agent!auth(chat model, execute_tool fail!tool_error, chat model!auth)")
		all, err := json.Marshal(tracetest.SpanStubsFromReadOnlySpans(r.Ended()))
		is(t, "error", err, nil)
		for _, what := range []string{"error", "instructions", "reply", "argument", "refusal", "task"} {
			is(t, fmt.Sprintf("with Content %v, the %s is there", content, what), strings.Contains(string(all), "secret-"+what), content)
		}
		if content {
			var messages []struct {
				Role  string
				Parts []struct{ Type string }
			}
			is(t, "error", json.Unmarshal([]byte(value(r.Ended()[2], "gen_ai.input.messages")), &messages), nil)
			is(t, "messages", fmt.Sprint(messages), "[{user [{text}]} {assistant [{text} {tool_call}]} {tool [{tool_call_response}]}]")
		}
	}
}

func TestContentOfALongHistoryIsBounded(t *testing.T) {
	agent, opts := &rein.Agent{Model: llmtest.Script(llmtest.Say("Hi.")), Limits: rein.Limits{Window: 1 << 30}}, &rein.Options{}
	for range 20 {
		opts.History = append(opts.History, llm.NewMessage(llm.User, strings.Repeat("é", 20_000)), llm.NewMessage(llm.Assistant, "Yes."))
	}
	r := record(agent, true)
	_, err := agent.Run(t.Context(), "the latest", opts)
	is(t, "error", err, nil)
	messages := value(r.Ended()[0], "gen_ai.input.messages")
	is(t, "small, whole and recent", len(messages) < 100<<10 && json.Valid([]byte(messages)) && strings.Contains(messages, "the latest"), true)
}

func TestRetriesAndCancellationsAreErrorsAndAPauseIsNot(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	agent := &rein.Agent{Model: llmtest.Script(
		llmtest.Turn{Err: &llm.Error{Kind: llm.ErrOverloaded, Transient: true}}, llmtest.Call("ask", "{}"),
		llmtest.Turn{Wait: func(ctx context.Context) { cancel(); <-ctx.Done() }},
	), Tools: []rein.Toolset{rein.Func("ask", "", func(ctx context.Context, _ none) (rein.Decision, error) {
		return rein.CallFrom(ctx).Ask(rein.Question{Prompt: "Which?"})
	})}}
	r := record(agent, false)
	_, err := agent.Run(ctx, "go", nil)
	is(t, "a pause", errors.Is(err, rein.Paused), true)
	_, err = agent.Run(ctx, "go", nil)
	is(t, "a cancellation", errors.Is(err, rein.Cancelled), true)
	is(t, "spans", r.tree(trace.SpanID{}),
		"invoke_agent(chat model!overloaded, chat model, execute_tool ask), invoke_agent!cancelled(chat model!cancelled)")
}

func BenchmarkRun(b *testing.B) {
	for name, hooks := range map[string][]rein.Hook{
		"bare":   nil,
		"unset":  {otel.Hook(nil)},
		"traced": {otel.Hook(&otel.Options{Tracers: sdktrace.NewTracerProvider(), Meters: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))})},
	} {
		b.Run(name, func(b *testing.B) {
			model := callOnce("noop", "{}")
			model.Forget = true
			agent := &rein.Agent{Model: model, Hooks: hooks, Tools: []rein.Toolset{rein.Func("noop", "", func(context.Context, none) (string, error) { return "ok", nil })}}
			for b.Loop() {
				if _, err := agent.Run(b.Context(), "go", nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestContentShowsMediaByTypeAndCutsLongArguments(t *testing.T) {
	var picture bytes.Buffer
	is(t, "error", png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))), nil)
	model := llmtest.Script(llmtest.Call("absent", `{"a":"`+strings.Repeat("x", 50_000)+`"}`).Call("absent", `{"cut`), llmtest.Turn{Text: "No.", Stop: llm.StopRefusal})
	agent := &rein.Agent{Model: model}
	r := record(agent, true)
	_, err := agent.Run(t.Context(), "see", &rein.Options{Media: []*llm.Media{{Data: picture.Bytes()}}})
	is(t, "a failure", err != nil, true)
	last := r.Ended()[1]
	messages := value(last, "gen_ai.input.messages")
	is(t, "small and whole", len(messages) < 20<<10 && json.Valid([]byte(messages)) && strings.Contains(messages, "xxx"), true)
	is(t, "the media", strings.Contains(messages, `{"mime_type":"image/png","type":"media"}`), true)
	is(t, "the reason", value(last, "gen_ai.response.finish_reasons"), `["content_filter"]`)
}
