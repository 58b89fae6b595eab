package mcp_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/mcp"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/ask"
	"github.com/rein/rein/tools/files"
)

// A guest is an MCP client of a served agent.
type guest struct {
	*sdk.ClientSession
	t     *testing.T
	store journal.Store
	stop  func()
}

func host(t *testing.T, version string, agent *rein.Agent, opts rein.Options, client *sdk.ClientOptions) *guest {
	ours, theirs := sdk.NewInMemoryTransports()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	opts.Store = journal.NewMemory()
	go func() {
		defer close(done)
		_ = mcp.Serve(ctx, agent, &mcp.ServeOptions{Transport: theirs, ResumeCommand: "rein resume", Options: func(string) rein.Options { return opts }})
	}()
	session := must(sdk.NewClient(&sdk.Implementation{Name: "editor"}, client).Connect(t.Context(), ours, &sdk.ClientSessionOptions{ProtocolVersion: version}))
	g := &guest{session, t, opts.Store, func() { cancel(); <-done }}
	t.Cleanup(func() { _ = session.Close(); g.stop() })
	return g
}

type answer struct {
	*sdk.CallToolResult
	text, session, stop string
}

func (g *guest) run(task, session string) answer {
	g.t.Helper()
	res := must(g.CallTool(g.t.Context(), runParams(task, session)))
	a := answer{CallToolResult: res}
	for _, block := range res.Content {
		if text, ok := block.(*sdk.TextContent); ok {
			a.text += text.Text + "\n"
		}
	}
	fields, _ := res.StructuredContent.(map[string]any)
	a.session, _ = fields["session"].(string)
	a.stop, _ = fields["stop"].(string)
	is(g.t, "an error result", res.IsError, a.stop != "completed")
	return a
}

func runParams(task, session string) *sdk.CallToolParams {
	params := &sdk.CallToolParams{Name: "run", Arguments: map[string]string{"task": task, "session": session}}
	params.SetProgressToken("token")
	return params
}

// bothVersions tests the two ways in which a server can ask.
func bothVersions(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range []string{"2025-11-25", "2026-07-28"} {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}

// guarded is a toolset whose one tool needs approval. It counts its calls and openings.
type guarded struct{ calls, opened atomic.Int64 }

func (g *guarded) Open(context.Context, *rein.Scope) (*rein.Kit, error) {
	g.opened.Add(1)
	pay := rein.Func("pay", "", func(context.Context, map[string]any) (int64, error) { return g.calls.Add(1), nil })
	return &rein.Kit{Tools: []*rein.Tool{pay}}, nil
}

func (g *guarded) agent(turns ...llmtest.Turn) *rein.Agent {
	return &rein.Agent{Model: llmtest.Script(turns...), Tools: []rein.Toolset{g, ask.Toolset{}}, Policy: rein.Policy{Ask: []string{"pay"}}}
}

func answering(answer func(*sdk.ElicitParams) *sdk.ElicitResult) *sdk.ClientOptions {
	return &sdk.ClientOptions{ElicitationHandler: func(_ context.Context, req *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
		return answer(req.Params), nil
	}}
}

func TestServedRunReportsProgressFilesAndItsSession(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		out, progress := t.TempDir(), make(chan string, 100)
		model := llmtest.Script(llmtest.Call("write", `{"path":"a b.txt","content":"hi"}`),
			llmtest.Call("finish", `{"reason":"wrote it","paths":["a b.txt"]}`), llmtest.Call("finish", `{"reason":"welcome"}`))
		agent := &rein.Agent{Model: model, Tools: []rein.Toolset{files.Toolset{}}, Sandbox: &local.Provider{Root: t.TempDir()}}
		g := host(t, version, agent, rein.Options{OutputDir: out}, &sdk.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, req *sdk.ProgressNotificationClientRequest) { progress <- req.Params.Message },
		})
		a := g.run("write a file", "")
		has(t, a.text, "wrote it", "Session: "+a.session, "File: "+filepath.Join(out, "a b.txt"))
		has(t, a.Content[2].(*sdk.ResourceLink).URI, "file:///", "/a%20b.txt")
		is(t, "file", string(must(os.ReadFile(filepath.Join(out, "a b.txt")))), "hi")
		for _, want := range []string{"session " + a.session, "turn 1", "write a b.txt"} {
			is(t, "progress", <-progress, want)
		}
		has(t, g.run("thanks", a.session).text, "welcome")
		is(t, "messages in the second run", len(model.Requests()[2].Messages), 6)
	})
}

func TestUnfinishedRunIsAnErrorThatSaysHowToResume(t *testing.T) {
	t.Parallel()
	g := host(t, "", &rein.Agent{Model: llmtest.Script(call("none"), llmtest.Say("at last")), Limits: rein.Limits{Turns: 1}}, rein.Options{}, nil)
	a := g.run("go", "")
	is(t, "stop", a.stop, "max_turns")
	has(t, a.text, `{"session":"`+a.session+`","task":""}`, "rein resume "+a.session)
	has(t, g.run("", a.session).text, "at last")
}

func TestClientCannotOpenOtherSessions(t *testing.T) {
	t.Parallel()
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("private"))}
	g := host(t, "", agent, rein.Options{}, nil)
	must(agent.Run(t.Context(), "go", &rein.Options{Store: g.store, Session: "diary"}))
	has(t, g.run("", "diary").text, "not a session that this tool began")
	has(t, g.run("go", "mcp-unknown").text, "no such session")
	has(t, g.run(" ", "").text, "the task is empty")
}

func TestQuestionsBecomeElicitations(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		var tool guarded
		agent := tool.agent(llmtest.Call("pay", `{"to":"Ada"}`).Call("pay", `{"to":"Eve"}`), llmtest.Call("ask", `{"question":"Which colour?"}`), llmtest.Say("done"))
		g := host(t, version, agent, rein.Options{}, answering(func(form *sdk.ElicitParams) *sdk.ElicitResult {
			switch {
			case strings.Contains(form.Message, `Allow pay {"to":"Ada"}?`):
				return &sdk.ElicitResult{Action: "accept"}
			case strings.Contains(form.Message, "Which colour?"):
				return &sdk.ElicitResult{Action: "accept", Content: map[string]any{"answer": "teal"}}
			}
			return &sdk.ElicitResult{Action: "decline"}
		}))
		is(t, "stop", g.run("go", "").stop, "completed")
		is(t, "calls", tool.calls.Load(), 1)
		is(t, "openings", tool.opened.Load(), 1)
		sent := agent.Model.(*llmtest.Model).Requests()[2].Messages
		has(t, sent[2].Parts[1].Result.Text, "rejected")
		has(t, sent[4].Parts[0].Result.Text, "teal")
	})
}

func TestApprovalThatNobodyGivesPauses(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		for _, client := range []*sdk.ClientOptions{nil, answering(func(*sdk.ElicitParams) *sdk.ElicitResult { return &sdk.ElicitResult{Action: "cancel"} })} {
			var tool guarded
			agent := tool.agent(call("pay"), llmtest.Say("paid"))
			g := host(t, version, agent, rein.Options{}, client)
			a := g.run("go", "")
			has(t, a.text, "paused", "Allow pay", "rein resume "+a.session)
			is(t, "stop after the calling model insists", g.run("I approve", a.session).stop, "paused")
			is(t, "calls", tool.calls.Load(), 0)

			stored := rein.Stored{Store: g.store, ID: a.session}
			is(t, "error", stored.Decide(t.Context(), must(stored.Snapshot(t.Context())).Pending[0].ID, rein.Decision{Approve: true}), nil)
			has(t, g.run("", a.session).text, "paid")
			is(t, "calls", tool.calls.Load(), 1)
		}
	})
}

func TestLongSeriesOfApprovalsPausesBeforeTheClientGivesUp(t *testing.T) {
	t.Parallel()
	var tool guarded
	agent := tool.agent(append(slices.Repeat([]llmtest.Turn{call("pay")}, 12), llmtest.Say("done"))...)
	g := host(t, "", agent, rein.Options{}, answering(func(*sdk.ElicitParams) *sdk.ElicitResult { return &sdk.ElicitResult{Action: "accept"} }))
	a := g.run("go", "")
	is(t, "stop", a.stop, "paused")
	is(t, "stop", g.run("", a.session).stop, "completed")
	is(t, "calls", tool.calls.Load(), 12)
}

func TestStoppingTheServerReleasesASessionThatWaitsForAnswers(t *testing.T) {
	t.Parallel()
	client := answering(nil)
	client.MultiRoundTrip = &sdk.MultiRoundTripOptions{Disabled: true}
	g := host(t, "", new(guarded).agent(call("pay")), rein.Options{}, client)
	res := must(g.CallTool(t.Context(), runParams("go", "")))
	is(t, "questions", len(res.InputRequests), 1)
	g.stop()
	info := must(g.store.Stat(t.Context(), res.RequestState))
	is(t, "held, and ending", fmt.Sprint(info.Held, " ", rein.Ending(info)), "false paused")
}

func TestCancellingTheCallOrTheServerCancelsTheRun(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		for _, byClient := range []bool{true, false} {
			started, ended := make(chan struct{}), make(chan *rein.End, 1)
			agent := &rein.Agent{
				Model: llmtest.Script(llmtest.Turn{Text: "thinking", Wait: func(ctx context.Context) { close(started); <-ctx.Done() }}),
				OnEvent: func(ev rein.Event) {
					if end, ok := ev.(*rein.End); ok {
						ended <- end
					}
				},
			}
			g := host(t, version, agent, rein.Options{}, nil)
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				if <-started; byClient {
					cancel()
				} else {
					g.stop()
				}
			}()
			_, err := g.CallTool(ctx, runParams("go", ""))
			is(t, "the call was cancelled", errors.Is(err, context.Canceled), byClient)
			is(t, "stop", (<-ended).Stop, rein.Cancelled)
			cancel()
		}
	})
}

func TestChoiceIsOfferedAsAListAndASubAgentIsNarrated(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		clerk := &rein.Agent{Name: "clerk", Tools: []rein.Toolset{ask.Toolset{}}, Model: llmtest.Script(
			llmtest.Call("ask", `{"question":"Which?","choices":["red","blue"]}`), llmtest.Say("asked"))}
		agent := &rein.Agent{Tools: []rein.Toolset{clerk.AsTool()}, Model: llmtest.Script(llmtest.Call("clerk", `{"task":"ask"}`), llmtest.Say("done"))}
		progress := make(chan string, 100)
		client := answering(func(form *sdk.ElicitParams) *sdk.ElicitResult {
			has(t, fmt.Sprint(form.RequestedSchema), "enum:[red blue]")
			return &sdk.ElicitResult{Action: "accept", Content: map[string]any{"answer": "blue"}}
		})
		client.ProgressNotificationHandler = func(_ context.Context, req *sdk.ProgressNotificationClientRequest) { progress <- req.Params.Message }
		is(t, "stop", host(t, version, agent, rein.Options{}, client).run("go", "").stop, "completed")
		has(t, clerk.Model.(*llmtest.Model).Requests()[1].Messages[2].Parts[0].Result.Text, "blue")
		var told []string
		for !slices.Contains(told, "turn 2") {
			told = append(told, <-progress)
		}
		has(t, strings.Join(told, "\n"), "clerk: turn 2")
	})
}
