package providers_test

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
	"strings"
	"sync"
	"testing"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/llm/providers"
)

// wires names one model for each wire format.
var wires = map[string]string{
	"chat":      "compatible/test",
	"responses": "openai/gpt-6-sol",
	"anthropic": "anthropic/claude-sonnet-4-6",
	"gemini":    "gemini/gemini-3.8-flash",
}

// A host is a loopback server that keeps the requests that it gets.
type host struct {
	*httptest.Server
	mu       sync.Mutex
	bodies   []string
	requests []*http.Request
}

// serve answers each request with the next handler, and then with the last.
func serve(t testing.TB, handlers ...http.HandlerFunc) *host {
	h := &host{}
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if !json.Valid(body) || r.ContentLength != int64(len(body)) {
			t.Errorf("body of declared length %d is not %d bytes of JSON: %.2000s", r.ContentLength, len(body), body)
		}
		h.mu.Lock()
		handler := handlers[min(len(h.bodies), len(handlers)-1)]
		h.bodies, h.requests = append(h.bodies, string(body)), append(h.requests, r)
		h.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(h.Close)
	return h
}

func (h *host) last() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.bodies[len(h.bodies)-1]
}

func respond(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func sse(events ...string) string { return "data: " + strings.Join(events, "\n\ndata: ") + "\n\n" }

const testKey = "sk-test-0123456789"

func open(t testing.TB, name string, opts llm.Options) llm.Model {
	t.Helper()
	if opts.APIKey == "" && opts.Token == nil {
		opts.APIKey = testKey
	}
	m, err := providers.New(name, &opts)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func (h *host) model(t testing.TB, name string) llm.Model {
	return open(t, name, llm.Options{BaseURL: h.URL + "/v1", Client: h.Client()})
}

// canned answers every request with its text, and needs no socket.
type canned string

func (c canned) RoundTrip(r *http.Request) (*http.Response, error) {
	_, err := io.Copy(io.Discard, r.Body)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(c)))}, err
}

func offline(t testing.TB, name string, transport http.RoundTripper) llm.Model {
	return open(t, name, llm.Options{BaseURL: "http://model.invalid/v1", Client: &http.Client{Transport: transport}})
}

// fake returns a model behind the strict fake provider, and the script that answers there.
func fake(t testing.TB, name string, turns ...llmtest.Turn) (llm.Model, *llmtest.Model, *llmtest.Server) {
	script := llmtest.Script(turns...)
	server := llmtest.NewServer(t, script)
	return open(t, name, llm.Options{BaseURL: server.URL}), script, server
}

// sent returns the body that a model sends for a request, which the fake provider must accept.
func sent(t testing.TB, name string, req *llm.Request) string {
	t.Helper()
	m, _, server := fake(t, name, llmtest.Say("ok"))
	mustAsk(t, m, req)
	if n := len(server.Bodies()); n != 1 {
		t.Fatalf("%s needed %d requests", name, n)
	}
	return string(server.Bodies()[0])
}

// has checks that text holds each fragment, and none of those that start with "!".
func has(t testing.TB, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if wanted, absent := strings.CutPrefix(fragment, "!"); strings.Contains(text, wanted) == absent {
			t.Errorf("want %s in %.3000s", fragment, text)
		}
	}
}

func eachWire(t *testing.T, test func(t *testing.T, format, name string)) {
	for format, name := range wires {
		t.Run(format, func(t *testing.T) { test(t, format, name) })
	}
}

func failure(t testing.TB, err error, kind llm.ErrorKind, transient bool) *llm.Error {
	t.Helper()
	e, ok := errors.AsType[*llm.Error](err)
	if !ok || e.Kind != kind || e.Transient != transient {
		t.Fatalf("got %#v, want %s with Transient %v", err, kind, transient)
	}
	return e
}

func calling(calls ...*llm.Call) llm.Message {
	m := llm.Message{Role: llm.Assistant}
	for _, call := range calls {
		m.Parts = append(m.Parts, llm.Part{Kind: llm.CallPart, Call: call})
	}
	return m
}

func picture() *llm.Media {
	var data bytes.Buffer
	_ = png.Encode(&data, image.NewGray(image.Rect(0, 0, 2, 2))) // a buffer can't fail
	return &llm.Media{Type: "image/png", Data: data.Bytes()}
}

func document() *llm.Media { return &llm.Media{Type: "application/pdf", Data: []byte("%PDF-1.4\n")} }

func sound() *llm.Media { return &llm.Media{Type: "audio/wav", Data: []byte("RIFF0000WAVEfmt ")} }

func lookup() []llm.ToolSpec {
	return []llm.ToolSpec{{Name: "f", Description: "Finds.", Schema: []byte(`{"type":"object","properties":{"q":{"type":"string"}}}`)}}
}

// An outcome is everything that one stream gave.
type outcome struct {
	text, reasoning string
	hints           []*llm.Call
	*llm.Reply
	err error
}

// collect reads a stream, and checks what every stream promises.
func collect(ctx context.Context, t testing.TB, m llm.Model, req *llm.Request) (o outcome) {
	t.Helper()
	var text, reasoning strings.Builder
	for chunk, err := range m.Stream(ctx, req) {
		if o.Reply != nil || o.err != nil {
			t.Fatal("the stream went on after its end")
		}
		text.WriteString(chunk.Text)
		reasoning.WriteString(chunk.Reasoning)
		if chunk.Call != nil {
			o.hints = append(o.hints, chunk.Call)
		}
		o.Reply, o.err = chunk.Reply, err
	}
	o.text, o.reasoning = text.String(), reasoning.String()
	if (o.Reply == nil) == (o.err == nil) {
		t.Fatalf("the stream ended with reply %v and error %v", o.Reply, o.err)
	}
	if o.Reply != nil && (o.Message.Text() != o.text || o.Message.Reasoning() != o.reasoning) {
		t.Fatalf("deltas %q and %q don't add up to %+v", o.text, o.reasoning, o.Message)
	}
	return o
}

func ask(t testing.TB, m llm.Model, req *llm.Request) outcome {
	t.Helper()
	if req == nil {
		req = &llm.Request{}
	}
	if req.Messages == nil {
		req.Messages = []llm.Message{user("Hi")}
	}
	return collect(t.Context(), t, m, req)
}

func mustAsk(t testing.TB, m llm.Model, req *llm.Request) outcome {
	t.Helper()
	o := ask(t, m, req)
	if o.err != nil {
		t.Fatal(o.err)
	}
	return o
}

func user(text string, media ...*llm.Media) llm.Message {
	return llm.NewMessage(llm.User, text, media...)
}

// followUp returns a history in which a stored and reloaded reply is answered.
func followUp(t testing.TB, reply *llm.Reply) []llm.Message {
	t.Helper()
	var stored llm.Message
	data, err := json.Marshal(reply.Message)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	history := []llm.Message{user("Hi"), stored}
	switch {
	case len(stored.Calls()) > 0:
		return append(history, answer(stored, "done"))
	case reply.Stop == llm.StopPause:
		return history
	}
	return append(history, user("Thanks"))
}

func answer(m llm.Message, text string, media ...*llm.Media) llm.Message {
	results := llm.Message{Role: llm.Tool}
	for _, call := range m.Calls() {
		results.Parts = append(results.Parts, llm.Part{Kind: llm.ResultPart, Result: &llm.Result{CallID: call.ID, Name: call.Name, Text: text, Media: media}})
	}
	return results
}
