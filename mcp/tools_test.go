package mcp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"pgregory.net/rapid"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/gemini"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/mcp"
)

// callAll calls every tool, and returns what each name answered.
func callAll(t *testing.T, tools mcp.Toolset) map[string]string {
	t.Helper()
	tools.MaxTools = -1
	model := llmtest.Func(func(req *llm.Request) (turn llmtest.Turn) {
		if len(req.Messages) > 1 {
			return llmtest.Say("done")
		}
		for _, name := range offered(req) {
			turn = turn.Call(name, `{}`)
		}
		return turn
	})
	answers := map[string]string{}
	for _, end := range watch(t, &rein.Agent{Model: model, Tools: []rein.Toolset{tools}}, nil).ends {
		answers[end.Tool] = end.Text
	}
	return answers
}

func TestNamesAreSafeUniqueAndStable(t *testing.T) {
	t.Parallel()
	safe := regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)
	name := rapid.OneOf(rapid.StringMatching(`[ab1._ /é-]{1,5}`), rapid.StringMatching(`x{45,70}[ab.]`))
	for seed := range 40 {
		server := name.Example(seed)
		tools := append(rapid.SliceOfNDistinct(name, 2, 20, rapid.ID).Example(seed), "catalog.get", "catalog_get")
		answers := callAll(t, mcp.Toolset{Servers: map[string]mcp.Server{server: {InProcess: newServer(tools...)}}})
		is(t, "tools", len(answers), len(tools))
		for mapped, original := range answers {
			is(t, mapped+" is safe", safe.MatchString(mapped), true)
			tools = slices.DeleteFunc(tools, func(tool string) bool { return tool == original })
		}
		is(t, "tools never reached", len(tools), 0)
		for mapped, original := range callAll(t, mcp.Toolset{Servers: map[string]mcp.Server{server: {InProcess: newServer("catalog.get")}}}) {
			is(t, "the meaning of "+mapped+" among other tools", answers[mapped], original)
		}
	}
}

func TestNoServerCanTakeAnothersNames(t *testing.T) {
	t.Parallel()
	tools := mcp.Toolset{Servers: map[string]mcp.Server{"a": {InProcess: newServer("b__c")}, "a__b": {InProcess: newServer("c")}}}
	is(t, "answers", fmt.Sprint(callAll(t, tools)), "map[a__b__c:b__c a_b__c:c]")
	has(t, play(t, tools).notices, `"a__b" are named a_b__TOOL`)
	tools.Servers["a.b"] = tools.Servers["a"]
	has(t, refusal(t, tools), "rename one")
}

func TestSubsetsOfServersAndTools(t *testing.T) {
	t.Parallel()
	server := newServer("x", "y", "z")
	all := mcp.Toolset{Servers: map[string]mcp.Server{
		"a": {InProcess: server, Include: []string{"x"}}, "b": {InProcess: server, Exclude: []string{"x"}}, "c": quirky("broken"),
	}}
	is(t, "answers", fmt.Sprint(callAll(t, must(all.Only("a", "b")))), "map[a__x:x b__y:y b__z:z]")
	_, err := all.Only("d")
	has(t, fmt.Sprint(err), `no MCP server "d"`, `["a" "b" "c"]`)
}

func TestHintsCountOnlyFromATrustedServer(t *testing.T) {
	t.Parallel()
	server := newServer()
	add(server, &sdk.Tool{Name: "look", Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true}}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult { return says("seen") })
	tools := []rein.Toolset{mcp.Toolset{Servers: map[string]mcp.Server{"stranger": {InProcess: server}, "friend": {InProcess: server, Trusted: true}}}}
	model := llmtest.Script(call("stranger__look"), call("friend__look"), llmtest.Say("done"))
	r := watch(t, &rein.Agent{Model: model, Tools: tools, Policy: rein.Policy{ReadOnly: true}}, nil)
	r.want(t, 0, rein.CallDenied, "plan mode")
	r.want(t, 1, rein.CallOK)

	for want, policy := range map[string]rein.Policy{
		"[friend__look]": {Trusts: []rein.Trust{rein.TrustFull}},
		"[]":             {Sources: []rein.Source{rein.SourceBuiltin, rein.SourceCustom}},
	} {
		r = watch(t, &rein.Agent{Model: llmtest.Script(llmtest.Say("done")), Tools: tools, Policy: policy}, nil)
		is(t, "tools", fmt.Sprint(offered(r.requests[0])), want)
	}
}

func TestEveryKindOfResultReachesTheModel(t *testing.T) {
	t.Parallel()
	var picture bytes.Buffer
	is(t, "error", png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))), nil)
	server := newServer()
	for name, res := range map[string]*sdk.CallToolResult{
		"mixed": {Content: []sdk.Content{
			&sdk.TextContent{Text: "hello"},
			&sdk.ImageContent{MIMEType: "image/jpeg", Data: picture.Bytes()},
			&sdk.AudioContent{MIMEType: "audio/wav", Data: []byte("\x00 not audio")},
			&sdk.ResourceLink{URI: "db://t", Name: "table"},
			&sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "db://csv", Blob: []byte("a,b")}},
			&sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "db://p.png", Blob: picture.Bytes()}},
		}},
		"data":   {StructuredContent: map[string]any{"a<b": 1}},
		"failed": {IsError: true, Content: says("no such city").Content},
	} {
		add(server, &sdk.Tool{Name: name}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult { return res })
	}
	r := play(t, one(mcp.Server{InProcess: server}), call("s__mixed"), call("s__data"), call("s__failed"))
	r.want(t, 0, rein.CallOK, "hello", "db://t (table)", "db://csv:\na,b", "Media left out")
	is(t, "media", len(r.ends[0].Media), 2)
	is(t, "media type", r.ends[0].Media[0].Type, "image/png")
	r.want(t, 1, rein.CallOK, `{"a<b":1}`)
	is(t, "data", string(r.ends[1].Data), `{"a<b":1}`)
	r.want(t, 2, rein.CallFailed, "no such city")
}

func TestSchemaWithReferencesIsSentToGeminiAndEnforced(t *testing.T) {
	t.Parallel()
	server := newServer()
	schema := `{"type":"object","properties":{"id":{"$ref":"#/$defs/id"}},"$defs":{"id":{"type":"integer"}}}`
	add(server, &sdk.Tool{Name: "get", InputSchema: json.RawMessage(schema)}, func(_ context.Context, req *sdk.CallToolRequest) *sdk.CallToolResult {
		return says(string(req.Params.Arguments))
	})
	model := llmtest.Script(llmtest.Call("s__get", `{"id":"x"}`), llmtest.Call("s__get", `{"id":9007199254740993}`), llmtest.Say("done"))
	agent := &rein.Agent{
		Model: gemini.New("gemini-2.5-flash", &llm.Options{BaseURL: llmtest.NewServer(t, model).URL, APIKey: "test"}),
		Tools: []rein.Toolset{one(mcp.Server{InProcess: server})},
	}
	has(t, string(must(json.Marshal(must(agent.Run(t.Context(), "go", nil)).Messages))), "invalid arguments", `\"id\":9007199254740993`)
}

func TestResourcesArePagedAndRead(t *testing.T) {
	t.Parallel()
	server := newServer("read_resource")
	for i := range 8 {
		server.AddResource(&sdk.Resource{URI: fmt.Sprint("doc://", i), Name: "doc"}, func(context.Context, *sdk.ReadResourceRequest) (*sdk.ReadResourceResult, error) {
			return &sdk.ReadResourceResult{Contents: []*sdk.ResourceContents{{Text: fmt.Sprint("text ", i)}}}, nil
		})
	}
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		switch len(req.Messages) {
		case 1:
			return call("s__list_resources")
		case 3:
			cursor := regexp.MustCompile(`".*"`).FindString(req.Messages[2].Parts[0].Result.Text)
			read := offered(req)[2] // the server has a tool of the usual name
			return llmtest.Call("s__list_resources", `{"cursor":`+cursor+`}`).Call(read, `{"uri":"doc://7"}`).Call(read, `{"uri":"doc://8"}`)
		}
		return llmtest.Say("done")
	})
	r := watch(t, &rein.Agent{Model: model, Tools: []rein.Toolset{one(mcp.Server{InProcess: server})}}, nil)
	r.want(t, 0, rein.CallOK, "doc://6 (doc)")
	slices.SortFunc(r.ends[1:], func(a, b *rein.ToolEnd) int { return strings.Compare(a.Text, b.Text) })
	r.want(t, 1, rein.CallFailed, "not found")
	r.want(t, 2, rein.CallOK, "text 7")
	r.want(t, 3, rein.CallOK, "doc://7 (doc)")
}

func TestChangedListReachesTheModel(t *testing.T) {
	t.Parallel()
	for _, overHTTP := range []bool{false, true} {
		server := newServer("old", "wait")
		add(server, &sdk.Tool{Name: "swap"}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult {
			server.RemoveTools("old")
			add(server, &sdk.Tool{Name: "new"}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult { return says("fresh") })
			return says("ok")
		})
		model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
			switch {
			case len(req.Messages) == 1:
				return call("s__swap")
			case req.Messages[len(req.Messages)-1].Parts[0].Result.Text == "fresh":
				return llmtest.Say("done")
			case slices.Contains(offered(req), "s__new"):
				return call("s__new")
			}
			time.Sleep(100 * time.Millisecond) // the notification comes by itself
			return call("s__wait")
		})
		config := mcp.Server{InProcess: server}
		if overHTTP {
			config = mcp.Server{URL: listen(t, streamable(server), nil).URL}
		}
		r := watch(t, &rein.Agent{Model: model, Tools: []rein.Toolset{one(config)}}, nil)
		is(t, "tools", fmt.Sprint(offered(r.requests[len(r.requests)-1])), "[s__new s__swap s__wait]")
	}
}

func TestProgressComesInAndCancellationGoesOut(t *testing.T) {
	t.Parallel()
	server, cancelled := newServer(), make(chan struct{})
	add(server, &sdk.Tool{Name: "work"}, func(ctx context.Context, req *sdk.CallToolRequest) *sdk.CallToolResult {
		_ = req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: 1, Total: 3, Message: "rows"})
		<-ctx.Done()
		close(cancelled)
		return says("late")
	})
	agent := &rein.Agent{Model: llmtest.Script(call("s__work")), Tools: []rein.Toolset{one(mcp.Server{InProcess: server})}}
	for ev := range agent.Stream(t.Context(), "go", nil) {
		if progress, ok := ev.(*rein.Progress); ok {
			is(t, "progress", progress.Text, "1/3 rows\n")
			break
		}
	}
	<-cancelled
}

func TestManyToolsWaitBehindASearchAndStayLoaded(t *testing.T) {
	t.Parallel()
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprint("get_thing_", i))
	}
	big := newServer(names...)
	add(big, &sdk.Tool{Name: "createIssue", Description: "Opens a bug report."}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult { return says("opened") })
	tools := []rein.Toolset{mcp.Toolset{Servers: map[string]mcp.Server{"big": {InProcess: big}, "small": {InProcess: newServer("a", "b")}}}}
	search := func(args string) llmtest.Turn { return llmtest.Call("big__search_tools", args) }
	model := llmtest.Script(call("big__createIssue"), search(`{"query":"weather"}`), search(`{"query":"get bug reports for issues","limit":1}`),
		search(`{"query":"get_thing_9, big__get_thing_99"}`), llmtest.Say("done"), call("big__createIssue"), llmtest.Say("done"))
	opts := &rein.Options{Store: journal.NewMemory(), Session: "one"}
	r := watch(t, &rein.Agent{Model: model, Tools: tools}, opts)
	is(t, "first tools", fmt.Sprint(offered(r.requests[0])), "[big__search_tools small__a small__b]")
	r.want(t, 0, rein.CallFailed, "big__search_tools")
	r.want(t, 1, rein.CallOK, "No tool matches")
	r.want(t, 2, rein.CallOK, "big__createIssue: Opens a bug report.")
	is(t, "last tools", fmt.Sprint(offered(r.requests[4])), "[big__search_tools big__createIssue big__get_thing_9 big__get_thing_99 small__a small__b]")
	watch(t, &rein.Agent{Model: model, Tools: tools}, opts).want(t, 0, rein.CallOK, "opened")
}

func TestClosingEndsAFormThatNobodyAnswers(t *testing.T) {
	t.Parallel()
	server, asked := newServer(), make(chan struct{})
	add(server, &sdk.Tool{Name: "form"}, func(ctx context.Context, req *sdk.CallToolRequest) *sdk.CallToolResult {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // it ignores the call's cancellation
		context.AfterFunc(t.Context(), cancel)
		_, err := req.Session.Elicit(ctx, &sdk.ElicitParams{Message: "Sure?"})
		return says(fmt.Sprint(err))
	})
	config := mcp.Server{URL: listen(t, streamable(server), nil).URL, Elicit: func(ctx context.Context, _ *sdk.ElicitParams) (*sdk.ElicitResult, error) {
		close(asked)
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	s := must((&rein.Agent{Model: llmtest.Script(call("s__form")), Tools: []rein.Toolset{one(config)}}).Open(t.Context(), "", nil))
	must(s.Send(t.Context(), rein.Input{Text: "go"}))
	<-asked
	is(t, "error", s.Close(), nil)
}

func TestTemplatesAreListedIfTheServerHasThem(t *testing.T) {
	t.Parallel()
	server := newServer()
	server.AddResourceTemplate(&sdk.ResourceTemplate{URITemplate: "row://{id}", Name: "row", Description: "One\nrow."}, nil)
	play(t, one(mcp.Server{InProcess: server}), call("s__list_resources")).want(t, 0, rein.CallOK, "Template row://{id} (row): One row.")
	refuse(server, "resources/templates/list", &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound})
	play(t, one(mcp.Server{InProcess: server}), call("s__list_resources")).want(t, 0, rein.CallOK, "no resources")
}

func refuse(server *sdk.Server, refused string, err error) {
	server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
			if method == refused {
				return nil, err
			}
			return next(ctx, method, req)
		}
	})
}

func TestListThatCannotBeRenewedLeavesTheOldTools(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		server := newServer("old")
		add(server, &sdk.Tool{Name: "swap"}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult {
			refuse(server, "tools/list", &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "busy"})
			server.RemoveTools("swap")
			time.Sleep(time.Second) // of the fake clock, so the notification has arrived
			return says("ok")
		})
		r := play(t, one(mcp.Server{InProcess: server}), call("s__swap"), call("s__old"))
		has(t, r.notices, "may be out of date", "busy")
		r.want(t, 1, rein.CallOK, "old")
	})
}

func TestConnectionLostBetweenCallsFailsNone(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		server, next := newServer("a"), call("s__a")
		next.Wait = func(context.Context) {
			for session := range server.Sessions() {
				_ = session.Close()
			}
			synctest.Wait()
		}
		play(t, one(mcp.Server{InProcess: server}), next).want(t, 0, rein.CallOK, "a")
	})
}
