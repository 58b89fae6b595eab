package server_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"go.uber.org/goleak"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is how long a test waits for what must happen.
const patience = 30 * time.Second

var (
	say  = llmtest.Say
	call = llmtest.Call
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func is[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %#v, want %#v", what, got, want)
	}
}

func has(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%.3000s", want, text)
		}
	}
}

func lacks(t testing.TB, text string, unwanted ...string) {
	t.Helper()
	for _, s := range unwanted {
		if strings.Contains(text, s) {
			t.Errorf("%q is in:\n%.3000s", s, text)
		}
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func lastText(req *llm.Request) string {
	last := req.Messages[len(req.Messages)-1]
	if result := last.Parts[0].Result; result != nil {
		return result.Text
	}
	return last.Text()
}

// A gate holds replies open until the test lets them go.
type gate struct {
	entered chan struct{}
	open    chan struct{}
}

func newGate() gate { return gate{make(chan struct{}, 100), make(chan struct{})} }

func (g gate) hold(turn llmtest.Turn) llmtest.Turn {
	turn.Wait = func(ctx context.Context) {
		g.entered <- struct{}{}
		select {
		case <-g.open:
		case <-ctx.Done():
		}
	}
	return turn
}

// parrot repeats the last message. It waits at the gate after "hold", and calls the tool after "call".
func parrot(g gate) *rein.Agent {
	mail := rein.Func("mail", "", func(_ context.Context, in struct {
		To string `json:"to"`
	}) (string, error) {
		return "sent to " + in.To, nil
	})
	return &rein.Agent{Tools: []rein.Toolset{mail}, Policy: rein.Policy{Ask: []string{"mail"}}, Model: llmtest.Func(func(req *llm.Request) llmtest.Turn {
		switch text := lastText(req); text {
		case "hold":
			return g.hold(say("heard hold"))
		case "call":
			return call("mail", `{"to":"bo"}`)
		default:
			return say("heard " + text)
		}
	})}
}

// A client is one owner's view of a handler. Its token is the owner's name.
type client struct {
	t       testing.TB
	handler *server.Handler
	store   journal.Store
	url     string
	header  http.Header
}

func byToken(a *server.Access) (string, error) {
	if owner, ok := strings.CutPrefix(a.Request.Header.Get("Authorization"), "Bearer "); ok && owner != "wrong" {
		return strings.TrimPrefix(owner, "nobody"), nil
	}
	return "", errors.New("no token")
}

// serve mounts a handler below a path, as a host would.
func serve(t testing.TB, agent *rein.Agent, o server.Options) *client {
	if o.Authorize == nil {
		o.Authorize = byToken
	}
	if o.Store == nil {
		o.Store = journal.NewDir(t.TempDir())
	}
	h := must(server.New(agent, &o))
	s := httptest.NewServer(http.StripPrefix("/agent", h))
	c := &client{t: t, handler: h, store: o.Store, url: s.URL + "/agent"}
	t.Cleanup(func() {
		c.stop()
		s.CloseClientConnections()
		s.Close()
	})
	return c.with("Authorization", "Bearer ann")
}

// stop shuts the handler down without waiting for its runs.
func (c *client) stop() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if err := c.handler.Shutdown(ctx); err != nil {
		c.t.Error(err)
	}
}

func (c *client) with(name, value string) *client {
	other := *c
	other.header = http.Header{}
	for name, values := range c.header {
		other.header[name] = values
	}
	other.header.Set(name, value)
	return &other
}

// An answer is a response, read whole.
type answer struct {
	header http.Header
	body   string

	ID, Status, Run, Input, Code, Detail, Next, Position string
	Sessions, Pending, Inputs                            []struct{ ID, Status string }
	Result                                               *rein.Result
}

func (c *client) request(ctx context.Context, route, body string) *http.Response {
	method, path, _ := strings.Cut(route, " ")
	req := must(http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body)))
	req.Header = c.header.Clone()
	return must(http.DefaultClient.Do(req)) //nolint:bodyclose // the caller does
}

// do sends "METHOD /path", and holds the response against the OpenAPI document.
func (c *client) do(status int, route, body string) (a answer) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	res := c.request(ctx, route, body)
	defer res.Body.Close()
	a.header, a.body = res.Header, string(must(io.ReadAll(res.Body)))
	if res.StatusCode != status {
		c.t.Fatalf("%s: %s, want %d\n%s", route, res.Status, status, a.body)
	} else if err := conforms(route, body, res, a.body); err != nil {
		c.t.Errorf("%s does not fit the OpenAPI document: %v\n%s", route, err, a.body)
	}
	_ = json.Unmarshal([]byte(a.body), &a) // not every body is JSON, and a problem's status is a number
	return a
}

func (c *client) create() (path string) {
	c.t.Helper()
	return "/v1/sessions/" + c.do(201, "POST /v1/sessions", "").ID
}

func idOf(path string) string { return strings.TrimPrefix(path, "/v1/sessions/") }

func (c *client) send(path, text string) answer {
	c.t.Helper()
	return c.do(202, "POST "+path+"/inputs", fmt.Sprintf(`{"text":%q}`, text))
}

// upload sends a message with files, each a name and then its content.
func (c *client) upload(status int, path, input string, files ...string) answer {
	c.t.Helper()
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	_ = form.WriteField("input", input)
	for file := range slices.Chunk(files, 2) {
		fmt.Fprint(must(form.CreateFormFile("file", file[0])), file[1])
	}
	_ = form.Close()
	return c.with("Content-Type", form.FormDataContentType()).do(status, "POST "+path+"/inputs", body.String())
}

func (c *client) until(path, status string) (a answer) {
	c.t.Helper()
	eventually(c.t, "the session is "+status, func() bool {
		a = c.do(200, "GET "+path, "")
		return a.Status == status
	})
	return a
}

func (c *client) transcript(path string) string {
	c.t.Helper()
	return c.do(200, "GET "+path+"/events?follow=false", "").body
}

func (c *client) held(path string) bool { return must(c.store.Stat(c.t.Context(), idOf(path))).Held }

// follow passes see the events after an id until it returns false, and returns the last one's id.
func (c *client) follow(path, after string, see func(rein.Event) bool) string {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	res := c.with("Last-Event-ID", after).request(ctx, "GET "+path+"/events", "")
	defer res.Body.Close()
	lines := bufio.NewScanner(res.Body)
	for lines.Buffer(nil, 64<<20); lines.Scan(); {
		if id, ok := strings.CutPrefix(lines.Text(), "id: "); ok {
			after = id
		} else if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && !see(must(rein.ParseEvent([]byte(data)))) {
			return after
		}
	}
	c.t.Fatalf("the stream ended after %q: %s, %v", after, res.Status, lines.Err())
	return ""
}

func notEnd(ev rein.Event) bool { return ev.Head().Type != "end" }

type content struct {
	Content map[string]struct{ Schema json.RawMessage }
}

type operation struct {
	OperationID string
	Security    *[]any
	RequestBody content
	Responses   map[string]content
}

type document struct {
	Paths      map[string]map[string]operation
	Components struct {
		Schemas   json.RawMessage
		Responses map[string]content
	}
}

var spec = sync.OnceValue(func() (doc document) {
	if err := json.Unmarshal(must(os.ReadFile("openapi.json")), &doc); err != nil {
		panic(err)
	}
	return doc
})

var schemas sync.Map

func fits(schema json.RawMessage, text string) error {
	resolved, ok := schemas.Load(string(schema))
	if !ok {
		var s jsonschema.Schema
		whole := fmt.Sprintf(`{"allOf":[%s],"$defs":%s}`, schema, spec().Components.Schemas)
		if err := json.Unmarshal([]byte(strings.ReplaceAll(whole, "#/components/schemas/", "#/$defs/")), &s); err != nil {
			return err
		}
		resolved = must(s.Resolve(nil))
		schemas.Store(string(schema), resolved)
	}
	var value any
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return err
	}
	return resolved.(*jsonschema.Resolved).Validate(value)
}

func operationOf(route string) (found operation) {
	method, path, _ := strings.Cut(route, " ")
	mux := http.NewServeMux()
	for pattern, operations := range spec().Paths {
		mux.HandleFunc(strings.Replace(pattern, "{path}", "{path...}", 1), func(http.ResponseWriter, *http.Request) { found = operations[strings.ToLower(method)] })
	}
	mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, path, nil))
	return found
}

func conforms(route, sent string, res *http.Response, body string) error {
	op, kind := operationOf(route), res.Header.Get("Content-Type")
	documented, ok := op.Responses[fmt.Sprint(res.StatusCode)]
	switch {
	case res.StatusCode >= 400:
		documented = spec().Components.Responses["problem"]
	case strings.HasPrefix(route, "OPTIONS") || res.StatusCode == http.StatusPartialContent:
		return nil
	case !ok:
		return errors.New("the route or its status is not in it")
	case strings.HasPrefix(sent, "{"):
		if err := fits(op.RequestBody.Content["application/json"].Schema, sent); err != nil {
			return fmt.Errorf("the request was taken: %w", err)
		}
	}
	if media, ok := documented.Content[kind]; !ok && cmp.Or(kind, body) != "" {
		return fmt.Errorf("the type %q is not in it", kind)
	} else if strings.HasSuffix(kind, "json") {
		return fits(media.Schema, body)
	}
	return nil
}
