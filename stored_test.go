package rein_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// parrot answers with everything that the user has said.
func parrot() *rein.Agent {
	return &rein.Agent{Model: llmtest.Func(func(req *llm.Request) llmtest.Turn { return say(strings.Join(userTexts(req.Messages), " ")) })}
}

func TestTornLineIsRepairedAndDamageIsReported(t *testing.T) {
	middle := func(with string) func([]byte) []byte {
		return func(data []byte) []byte {
			lines := bytes.SplitAfter(data, []byte("\n"))
			lines[3] = []byte(with)
			return bytes.Join(lines, nil)
		}
	}
	for name, c := range map[string]struct {
		harm func([]byte) []byte
		want error
	}{
		"torn":          {func(data []byte) []byte { return data[:len(data)-20] }, nil},
		"NUL bytes":     {middle("\x00\x00\x00\x00\n"), journal.ErrDamaged},
		"a lost line":   {middle(""), journal.ErrDamaged},
		"a broken line": {middle(`{"seq":3,"type":"setup",x}` + "\n"), journal.ErrDamaged},
		"out of place":  {middle(`{"seq":3,"type":"tool_end","call":"x"}` + "\n"), journal.ErrDamaged},
		"newer":         {func(data []byte) []byte { return bytes.Replace(data, []byte(`"version":1`), []byte(`"version":9`), 1) }, journal.ErrVersion},
	} {
		dir := t.TempDir()
		opts, file := &rein.Options{Store: journal.NewDir(dir), Session: "s"}, filepath.Join(dir, "s", "journal.jsonl")
		must(parrot().Run(t.Context(), "one", opts))
		harmed := c.harm(must(os.ReadFile(file)))
		check(t, os.WriteFile(file, harmed, 0o600))
		switch res, err := parrot().Run(t.Context(), "two", opts); {
		case !errors.Is(err, c.want):
			t.Errorf("%s: got %v", name, err)
		case err == nil:
			equal(t, name, res.Text, "one two")
		default:
			equal(t, name+": the file", text(file), string(harmed))
		}
	}
}

func TestAnotherProcessWatchesSteersAndCancelsButCannotHold(t *testing.T) {
	dir, g := t.TempDir(), newGate()
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Turn{Text: "one", Wait: g.wait}, call("block", `{}`)), Tools: toolsets(tool("block", rein.SideEffects, g.run))}
	s := open(t, agent, "s", &rein.Options{Store: journal.NewDir(dir), Owner: "ada"})
	send(t, s, "a", "")
	<-g.entered

	other := rein.Stored{Store: journal.NewDir(dir), ID: "s"}
	if _, err := agent.Open(t.Context(), "s", &rein.Options{Store: other.Store}); !errors.Is(err, journal.ErrBusy) {
		t.Errorf("a second holder got %v", err)
	}
	must(other.Send(t.Context(), rein.Input{Text: "b", Priority: rein.Now}))
	for ev, err := range other.Watch(t.Context(), rein.Position{}) {
		check(t, err)
		if _, ok := ev.(*rein.ToolStart); ok {
			check(t, other.Cancel(t.Context(), "a"))
		} else if end, ok := ev.(*rein.End); ok {
			equal(t, "stop", end.Stop, rein.Cancelled)
			break
		}
	}
	equal(t, "inputs", fmt.Sprint(userTexts(s.Snapshot().Messages)), "[a b]")
	check(t, s.Close())
	if _, err := agent.Open(t.Context(), "s", &rein.Options{Store: other.Store, Owner: "eve"}); !errors.Is(err, journal.ErrNotFound) {
		t.Errorf("another owner got %v", err)
	}
}

func TestCompletedSessionRepeatsItsEndingAndIsNotResumedByTask(t *testing.T) {
	model, store := llmtest.Script(say("one"), say("two")), journal.NewMemory()
	agent := &rein.Agent{Model: model}
	first := must(agent.Run(t.Context(), "Go", &rein.Options{Store: store}))
	events, again := collect(t, agent, "", &rein.Options{Store: store, Session: first.Session})
	equal(t, "the repeat", kinds(events)+" "+again.Text, "end one")
	equal(t, "a new session", must(agent.Run(t.Context(), "Go", &rein.Options{Store: store, Resume: true})).Text, "two")
	deleted := must(rein.Prune(t.Context(), store, nil, func(info journal.Info) bool { return info.ID == first.Session }))
	equal(t, "pruned and left", fmt.Sprint(len(deleted), len(must(store.List(t.Context(), journal.Filter{})))), "1 1")
}

func TestForkAtAnyEntryOpensWithoutApprovalsOrPendingInputs(t *testing.T) {
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if last(req.Messages).Role == llm.Tool {
			return say("ok")
		}
		return call("pay", `{}`)
	})
	agent := &rein.Agent{Model: model, Tools: toolsets(echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}}}
	store := journal.NewMemory()
	s := open(t, agent, "s", &rein.Options{Store: store})
	paused, _ := s.Run(t.Context(), "one")
	send(t, s, "two", rein.Later)
	check(t, s.Decide(t.Context(), paused.Pending[0].ID, rein.Decision{Approve: true, Remember: true}))
	must(s.Wait(t.Context(), "two"))
	for seq := range s.Snapshot().Position.Seq {
		fork := must(rein.Stored{Store: store, ID: "s"}.Fork(t.Context(), &rein.ForkOptions{Seq: seq + 1}))
		res, err := agent.Run(t.Context(), "three", &rein.Options{Store: store, Session: fork.ID})
		if !errors.Is(err, rein.Paused) || res.Queued != 0 {
			t.Errorf("the fork at %d gave %v", seq+1, err)
		}
	}
}

func TestForkKeepsSteeringAndCutResultsButNoRuleThatAToolAllowed(t *testing.T) {
	g, store := newGate(), journal.NewDir(t.TempDir())
	big := tool("big", rein.SideEffects, func(ctx context.Context) (any, error) {
		g.wait(ctx)
		rein.CallFrom(ctx).Change(rein.Change{Allow: []string{"pay(*)"}})
		return strings.Repeat("x", 20_000) + "middle" + strings.Repeat("x", 20_000), nil
	})
	agent := &rein.Agent{Model: llmtest.Script(call("big", `{}`), say("ok")), Tools: toolsets(big, echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}}}
	s, original := open(t, agent, "s", &rein.Options{Store: store}), rein.Stored{Store: store, ID: "s"}
	send(t, s, "one", rein.Next)
	<-g.entered
	send(t, s, "steer", rein.Next)
	close(g.open)
	must(s.Wait(t.Context(), "one"))
	check(t, s.Close())
	_, err := original.Fork(t.Context(), &rein.ForkOptions{Seq: 999})
	contains(t, fmt.Sprint(err), "no entry 999")
	fork := must(original.Fork(t.Context(), nil))
	check(t, original.Delete(t.Context(), nil))

	cut := only[*rein.ToolEnd](stored(t, fork))[0].Whole
	agent.Model = llmtest.Script(call("read_result", `{"id":"`+cut+`","offset":20000}`).Call("pay", `{}`))
	events, res := collect(t, agent, "two", &rein.Options{Store: store, Session: fork.ID})
	equal(t, "what the user said", fmt.Sprint(userTexts(res.Messages)), "[one steer two]")
	equal(t, "the cut result", only[*rein.ToolEnd](events)[0].Text[:6], "middle")
	equal(t, "stop", res.Stop, rein.Paused)
}

func TestMediaAndOpaqueDataSurviveStorage(t *testing.T) {
	large := picture()
	large.Data = append(large.Data, make([]byte, 100_000)...)
	history := []llm.Message{
		llm.NewMessage(llm.User, "Look", picture(), large),
		{Role: llm.Assistant, Source: "a/b", Parts: []llm.Part{{Kind: llm.ReasoningPart, Opaque: `{"sig": "<\u00e9>+/="}`}, {Kind: llm.TextPart, Text: "Seen"}}},
	}
	st := rein.Stored{Store: journal.NewDir(t.TempDir()), ID: "s"}
	res := must(parrot().Run(t.Context(), "Go", &rein.Options{Store: st.Store, Session: "s", History: history}))
	for _, st := range []rein.Stored{st, must(st.Fork(t.Context(), nil))} {
		got := must(st.Snapshot(t.Context())).Messages
		equal(t, "the stored history is the same", bytes.Equal(must(json.Marshal(got)), must(json.Marshal(res.Messages))), true)
		equal(t, "opaque data", got[1].Parts[0].Opaque, history[1].Parts[0].Opaque)
	}
}

func TestToolsRememberAcrossAReopening(t *testing.T) {
	count := tool("count", rein.SideEffects, func(ctx context.Context) (any, error) {
		c := rein.CallFrom(ctx)
		c.Remember("marks", c.Recall("marks")+"I")
		allowed, denied := c.Check(rein.Permit{Name: "read", Subject: "secret"})
		return fmt.Sprint(c.Recall("marks"), " ", allowed, denied, c.PageBytes()), nil
	})
	model := llmtest.Script(call("count", `{}`).Call("count", `{}`), say("ok"), call("count", `{}`), say("ok"))
	agent := &rein.Agent{Model: model, Tools: toolsets(count), Policy: rein.Policy{Deny: []string{"read(sec*)"}}, Limits: rein.Limits{Window: 10_000}}
	opts := &rein.Options{Store: journal.NewMemory(), Session: "s"}
	must(agent.Run(t.Context(), "Go", opts))
	equal(t, "result", last(results(must(agent.Run(t.Context(), "Again", opts)).Messages)).Text, "II false true 8000")

	check(t, open(t, agent, "", opts).Remember("mine", "kept"))
	equal(t, "notes", fmt.Sprint(must(rein.Stored{Store: opts.Store, ID: "s"}.Snapshot(t.Context())).Notes), "map[marks:III mine:kept]")
	equal(t, "the listed ending", rein.Ending(must(opts.Store.Stat(t.Context(), "s"))), rein.Completed)
}

func TestLoggerShowsTurnsAndSubAgentsButNoContentAtInfo(t *testing.T) {
	var log bytes.Buffer
	child := &rein.Agent{Name: "child", Model: relay(call("echo", `{"x":"private"}`)), Tools: toolsets(echo("echo"))}
	agent := &rein.Agent{Model: relay(call("child", `{"task":"private"}`)), Tools: toolsets(child.AsTool()), Logger: slog.New(slog.NewTextHandler(&log, nil))}
	must(agent.Run(t.Context(), "private", nil))
	contains(t, log.String(), "turn=2 max=30", "tool=echo", "agent=child depth=1", "input_tokens=400", "tokens_per_second")
	equal(t, "content was logged", strings.Contains(log.String(), "private"), false)
}

func TestLoggerShowsQuestionsHandoffsRetriesAndFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		other := &rein.Agent{Name: "other", Model: llmtest.Script(llmtest.Turn{Cut: true}, llmtest.Turn{Err: &llm.Error{Kind: llm.ErrQuota, Message: "no credit"}})}
		agent := &rein.Agent{
			Name: "first", Model: llmtest.Script(call("pay", `{}`).Call("absent", `{}`).Call("transfer_to_other", `{}`)), Tools: toolsets(echo("pay")),
			Handoffs: []*rein.Agent{other}, Policy: rein.Policy{Ask: []string{"pay"}}, Approver: approveAll, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		}
		_, _ = agent.Run(t.Context(), "Go", nil)
		contains(t, log.String(), "kind=approval tool=pay", "approve=true", `WARN msg="tool ended" tool=absent`, "from=first to=other", "WARN msg=retrying", `ERROR msg="run ended"`, "no credit")
	})
}

func FuzzJournalNeverPanics(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/v1/golden/journal.jsonl")))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		check(t, os.Mkdir(filepath.Join(dir, "golden"), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, "golden", "journal.jsonl"), data, 0o600))
		if _, err := (rein.Stored{Store: journal.NewDir(dir), ID: "golden"}).Snapshot(t.Context()); err != nil &&
			!errors.Is(err, journal.ErrDamaged) && !errors.Is(err, journal.ErrVersion) && !errors.Is(err, journal.ErrNotFound) {
			t.Errorf("an error of no known kind: %v", err)
		}
	})
}

func BenchmarkOpen(b *testing.B) {
	for _, entries := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(entries), func(b *testing.B) {
			turn := say("Let me look at that.").Call("fill", `{"path":"some/file.txt"}`)
			agent := &rein.Agent{Model: lenient{turn}, Tools: toolsets(filler(500)), Limits: rein.Limits{Turns: entries / 5}}
			opts := &rein.Options{Store: journal.NewDir(b.TempDir()), Session: "s"}
			if _, err := agent.Run(b.Context(), "Go", opts); !errors.Is(err, rein.MaxTurns) {
				b.Fatal(err)
			}
			for b.Loop() {
				check(b, must(agent.Open(b.Context(), "", opts)).Close())
			}
		})
	}
}

// lenient repeats one turn without the strict model's look at the whole history.
type lenient struct{ turn llmtest.Turn }

func (l lenient) Stream(ctx context.Context, _ *llm.Request) iter.Seq2[llm.Chunk, error] {
	return llmtest.Script(l.turn).Stream(ctx, &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Go")}})
}
