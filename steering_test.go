package rein_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func send(t *testing.T, s *rein.Session, text string, priority rein.Priority) rein.Receipt {
	t.Helper()
	receipt, err := s.Send(t.Context(), rein.Input{ID: text, Text: text, Priority: priority})
	check(t, err)
	return receipt
}

func TestNextJoinsTheRunAndLaterGetsItsOwn(t *testing.T) {
	g := newGate()
	model := llmtest.Script(call("block", `{}`), say("one"), say("two"), say("three"))
	s := open(t, &rein.Agent{Model: model, Tools: toolsets(tool("block", rein.ReadOnly, g.run))}, "", nil)
	equal(t, "first", send(t, s, "a", "").Status, rein.Started)
	<-g.entered
	equal(t, "later", send(t, s, "b", rein.Later).Status, rein.Queued)
	send(t, s, "withdrawn", rein.Later)
	send(t, s, "c", rein.Later)
	equal(t, "the run that it steers", send(t, s, "d", rein.Next).Run, "a")
	equal(t, "a repeat", send(t, s, "d", rein.Next).Status, rein.Steered)
	if _, err := s.Send(t.Context(), rein.Input{Text: "x", ExpectRun: "other"}); !errors.Is(err, rein.ErrWrongRun) {
		t.Errorf("a wrong run gave %v", err)
	}
	check(t, s.CancelInput("withdrawn"))
	equal(t, "pending", len(s.Snapshot().Inputs), 3)
	close(g.open)

	equal(t, "the steered run", must(s.Wait(t.Context(), "d")).Text, "one")
	res := must(s.Wait(t.Context(), "c"))
	equal(t, "order", fmt.Sprint(userTexts(res.Messages)), "[a d b c]")
	equal(t, "the tool's result", results(res.Messages)[0].Text, "let through")
	if err := s.CancelInput("d"); !errors.Is(err, rein.ErrNotPending) {
		t.Errorf("withdrawing an applied input gave %v", err)
	}
}

func TestSteeringOvertakesAnEnding(t *testing.T) {
	g := newGate()
	s := open(t, &rein.Agent{Model: llmtest.Script(llmtest.Turn{Text: "Done.", Wait: g.wait}, say("And that."))}, "", nil)
	send(t, s, "a", "")
	<-g.entered
	send(t, s, "b", rein.Next)
	close(g.open)
	equal(t, "text", must(s.Wait(t.Context(), "a")).Text, "And that.")
}

func TestNowCutsTheReply(t *testing.T) {
	g := newGate()
	s := open(t, &rein.Agent{Model: llmtest.Script(llmtest.Turn{Text: "Wrong way", Wait: g.wait}, say("Right way"))}, "", nil)
	send(t, s, "a", "")
	var events []rein.Event
	for ev, err := range s.Events(t.Context(), rein.Position{}) {
		check(t, err)
		if events = append(events, ev); ev.Head().Type == "text" {
			send(t, s, "b", rein.Now)
		} else if ev.Head().Type == "end" {
			break
		}
	}
	contains(t, kinds(events), "interrupted input_applied")
	equal(t, "shown", shown(events), "Right way")
	equal(t, "messages", len(s.Snapshot().Messages), 3)
}

func TestNowLetsASideEffectFinishAndSkipsTheRest(t *testing.T) {
	for effect, want := range map[rein.Effect]string{rein.SideEffects: "block:ok echo:not_started", rein.ReadOnly: "block:interrupted echo:not_started"} {
		synctest.Test(t, func(t *testing.T) {
			g, store := newGate(), journal.NewMemory()
			agent := &rein.Agent{Model: llmtest.Script(call("block", `{}`).Call("echo", `{}`), say("ok")), Tools: toolsets(tool("block", effect, g.run), echo("echo"))}
			s := open(t, agent, "s", &rein.Options{Store: store})
			send(t, s, "a", "")
			synctest.Wait()
			send(t, s, "b", rein.Now)
			synctest.Wait()
			close(g.open)
			must(s.Wait(t.Context(), "a"))
			equal(t, "outcomes", outcomes(stored(t, rein.Stored{Store: store, ID: "s"})), want)
		})
	}
}

func TestNowCutsAToolThatAllowsIt(t *testing.T) {
	g := newGate()
	block := tool("block", rein.SideEffects, g.run)
	block.Interruptible = true
	s := open(t, &rein.Agent{Model: llmtest.Script(call("block", `{}`), say("ok")), Tools: toolsets(block)}, "", nil)
	send(t, s, "a", "")
	<-g.entered
	send(t, s, "b", rein.Now)
	res := must(s.Wait(t.Context(), "a"))
	contains(t, results(res.Messages)[0].Text, "interrupted")
	equal(t, "tool time", res.Stats.ToolTime > 0 && res.Stats.ToolTime == res.Stats.Tools["block"].Time, true)
}

func TestSteeringOutlivesACancelledRunAndTheQueueIsBounded(t *testing.T) {
	g := newGate()
	model := llmtest.Script(call("block", `{}`), say("one"), say("two"))
	s := open(t, &rein.Agent{Model: model, Tools: toolsets(tool("block", rein.SideEffects, g.run))}, "", nil)
	send(t, s, "a", "")
	<-g.entered
	send(t, s, "b", rein.Next)
	for i := 0; ; i++ {
		if _, err := s.Send(t.Context(), rein.Input{Text: "more", Priority: rein.Later}); errors.Is(err, rein.ErrQueueFull) {
			break
		} else if i > 1000 {
			t.Fatal("the queue has no bound")
		}
	}
	for _, in := range s.Snapshot().Inputs[1:] {
		check(t, s.CancelInput(in.ID))
	}
	check(t, s.Cancel("a", nil))
	res, _ := s.Wait(t.Context(), "a")
	equal(t, "queued", res.Queued, 1)
	equal(t, "priority", s.Snapshot().Inputs[0].Priority, rein.Later)
	must(s.Resume(t.Context()))
	equal(t, "order", fmt.Sprint(userTexts(must(s.Wait(t.Context(), "b")).Messages)), "[a b]")
}

func TestReaderThatReconnectsAtEveryEventSeesNoGapOrRepeat(t *testing.T) {
	for _, store := range []journal.Store{nil, journal.NewDir(t.TempDir())} {
		var want strings.Builder
		var turns []llmtest.Turn
		for i := range 120 {
			turn := call("echo", `{}`)
			turn.Text, turn.Wait = fmt.Sprintf("This is the text of turn %d. ", i), func(context.Context) { runtime.Gosched() }
			want.WriteString(turn.Text)
			turns = append(turns, turn)
		}
		agent := &rein.Agent{Model: llmtest.Script(turns...), Tools: toolsets(echo("echo")), Limits: rein.Limits{Turns: len(turns)}}
		s := open(t, agent, "", &rein.Options{Store: store})
		at := send(t, s, "a", "").Position
		var events []rein.Event
		for len(events) == 0 || last(events).Head().Type != "end" {
			for ev, err := range s.Events(t.Context(), must(rein.ParsePosition(at.String()))) {
				check(t, err)
				events, at = append(events, ev), ev.Head().Position()
				break
			}
		}
		equal(t, "shown", shown(events), want.String())
		equal(t, "results", len(only[*rein.ToolEnd](events)), len(turns))
	}
}

func TestConcurrentInputsAreAppliedOnceOrReportedCancelled(t *testing.T) {
	for seed := range uint64(40) {
		model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
			if len(req.Messages)%3 == 0 {
				return llmtest.Turn{Text: "Done for now.", Wait: func(context.Context) { runtime.Gosched() }}
			}
			return call("look", `{}`).Call("look", `{}`).Call("pay", `{}`)
		})
		look := tool("look", rein.ReadOnly, func(ctx context.Context) (any, error) { rein.CallFrom(ctx).Progress("."); return "ok", nil })
		store := journal.NewMemory()
		agent := &rein.Agent{Model: model, Tools: toolsets(look, echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}}, OnEvent: func(rein.Event) {}}
		s := open(t, agent, "s", &rein.Options{Store: store})
		var sent sync.Map // id: whether it was withdrawn
		var wg sync.WaitGroup
		for worker := range uint64(6) {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(seed, worker))
				for i := range 25 {
					switch id := fmt.Sprintf("in-%d-%d", worker, i); rng.IntN(6) {
					case 0:
						_ = s.Cancel("", nil) // there may be no run
					case 1:
						decideAll(t, s, rng.IntN(2) == 0)
					default:
						send(t, s, id, []rein.Priority{rein.Now, rein.Next, rein.Later}[rng.IntN(3)])
						send(t, s, id, rein.Next)
						sent.Store(id, rng.IntN(4) == 0 && s.CancelInput(id) == nil)
					}
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
		res := runDry(t, s)
		counts := map[string]int{}
		for _, text := range userTexts(res.Messages) {
			counts[text]++
		}
		for id, withdrawn := range sent.Range {
			if n := counts[id.(string)]; withdrawn.(bool) && n != 0 || !withdrawn.(bool) && n != 1 {
				t.Errorf("seed %d: %s (withdrawn: %v) was applied %d times", seed, id, withdrawn, n)
			}
		}
		check(t, s.Close())
		equal(t, "messages after a replay", len(must(rein.Stored{Store: store, ID: "s"}.Snapshot(t.Context())).Messages), len(res.Messages))
	}
}

func decideAll(t *testing.T, s *rein.Session, approve bool) {
	for _, q := range s.Snapshot().Pending {
		if err := s.Decide(t.Context(), q.ID, rein.Decision{Approve: approve}); err != nil && !errors.Is(err, rein.ErrNotPending) {
			t.Error(err)
		}
	}
}

// runDry approves and resumes until a session has nothing left to do.
func runDry(t *testing.T, s *rein.Session) *rein.Result {
	t.Helper()
	for range 10_000 {
		must(s.Resume(t.Context()))
		res, err := s.Wait(t.Context(), "")
		if res == nil || res.Stop == rein.Failed {
			t.Fatal(err)
		} else if res.Stop == rein.Completed && res.Queued == 0 {
			return res
		}
		decideAll(t, s, true)
	}
	t.Fatal("the session never came to rest")
	return nil
}
