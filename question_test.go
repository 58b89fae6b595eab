package rein_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
)

func approveAll(context.Context, *rein.Question) (rein.Decision, error) {
	return rein.Decision{Approve: true}, nil
}

func TestPauseIsSettledLaterAndNothingRunsTwice(t *testing.T) {
	var mails atomic.Int32
	type payment struct {
		Sum int `json:"sum" max:"100"`
	}
	agent := &rein.Agent{
		Model: llmtest.Script(call("mail", `{}`).Call("pay", `{"sum":1}`).Call("pay", `{"sum":2}`).Call("pay", `{"sum":3}`), say("ok")),
		Tools: toolsets(
			tool("mail", rein.SideEffects, func(context.Context) (any, error) { return mails.Add(1), nil }),
			rein.Func("pay", "", func(_ context.Context, in payment) (int, error) { return in.Sum, nil })),
		Policy: rein.Policy{Ask: []string{"pay"}},
	}
	opts := &rein.Options{Store: journal.NewDir(t.TempDir()), Session: "s"}
	res, err := agent.Run(t.Context(), "Go", opts)
	if !errors.Is(err, rein.Paused) || len(res.Pending) != 3 {
		t.Fatalf("got %v with %d questions", err, len(res.Pending))
	}
	if again, _ := agent.Run(t.Context(), "", opts); again.Stop != rein.Paused || again.Pending[0].ID != res.Pending[0].ID {
		t.Fatalf("resuming with no decision gave %+v", again)
	}
	check(t, rein.Stored{Store: opts.Store, ID: "s"}.Decide(t.Context(), res.Pending[0].ID, rein.Decision{Approve: true, By: "ops"}))

	s := open(t, agent, "s", opts)
	if err := s.Decide(t.Context(), res.Pending[0].ID, rein.Decision{}); !errors.Is(err, rein.ErrNotPending) {
		t.Errorf("a second decision gave %v", err)
	}
	if err := s.Decide(t.Context(), res.Pending[1].ID, rein.Decision{Approve: true, Args: []byte(`{"sum":500}`)}); !errors.Is(err, rein.ErrInput) {
		t.Errorf("bad arguments gave %v", err)
	}
	check(t, s.Decide(t.Context(), res.Pending[2].ID, rein.Decision{Reason: "too much"}))
	check(t, s.Decide(t.Context(), res.Pending[1].ID, rein.Decision{Approve: true, Args: []byte(`{"sum":50}`)}))
	got := results(must(s.Wait(t.Context(), "")).Messages)
	equal(t, "approved", got[1].Text, "1")
	contains(t, got[2].Text, "changed the arguments", "\n50")
	contains(t, got[3].Text, "rejected", "too much")
	equal(t, "mails", mails.Load(), 1)
	equal(t, "who decided", only[*rein.Decided](stored(t, rein.Stored{Store: opts.Store, ID: "s"}))[0].Decision.By, "ops")
}

func TestDecisionPostedAsARunPausesIsNotWasted(t *testing.T) {
	for range 200 {
		st := rein.Stored{Store: journal.NewMemory(), ID: "s"}
		agent := &rein.Agent{Model: llmtest.Script(call("pay", `{}`), say("ok")), Tools: toolsets(echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}}}
		agent.OnEvent = func(ev rein.Event) {
			if asked, ok := ev.(*rein.Asked); ok {
				_ = st.Decide(t.Context(), asked.Question.ID, rein.Decision{Approve: true}) // the outcome shows a failure
			}
		}
		opts := &rein.Options{Store: st.Store, Session: st.ID}
		_, _ = agent.Run(t.Context(), "Go", opts) // it may pause or complete
		must(agent.Run(t.Context(), "", opts))
		equal(t, "outcomes", outcomes(stored(t, st)), "pay:ok")
	}
}

func TestApprovalIsUsedOnceUnlessRemembered(t *testing.T) {
	for remember, want := range map[bool]int{false: 2, true: 1} {
		asked := 0
		agent := &rein.Agent{
			Model: llmtest.Script(call("pay", `{}`), call("pay", `{}`), say("ok")), Tools: toolsets(echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}},
			Approver: func(context.Context, *rein.Question) (rein.Decision, error) {
				asked++
				return rein.Decision{Approve: true, Remember: remember}, nil
			},
		}
		equal(t, "calls", must(agent.Run(t.Context(), "Go", nil)).Stats.Tools["pay"].Calls, 2)
		equal(t, "questions", asked, want)
	}
}

func TestChangedArgumentsCannotPassADenyRule(t *testing.T) {
	agent := &rein.Agent{
		Model: llmtest.Script(call("read", `{"path":"a"}`), say("ok")), Tools: toolsets(echo("read")),
		Policy: rein.Policy{Ask: []string{"read"}, Deny: []string{"read(secret)"}},
		Approver: func(context.Context, *rein.Question) (rein.Decision, error) {
			return rein.Decision{Approve: true, Args: []byte(`{"path":"secret"}`)}, nil
		},
	}
	events, _ := collect(t, agent, "Go", nil)
	equal(t, "outcomes", outcomes(events), "read:denied")
}

func TestApproverThatFailsLeavesThePause(t *testing.T) {
	agent := &rein.Agent{
		Model: llmtest.Script(call("pay", `{}`)), Tools: toolsets(echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}},
		Approver: func(context.Context, *rein.Question) (rein.Decision, error) {
			return rein.Decision{Approve: true}, errors.New("away")
		},
	}
	events, res := collect(t, agent, "Go", nil)
	equal(t, "stop", res.Stop, rein.Paused)
	equal(t, "outcomes", outcomes(events), "")
}

func TestParallelAnswersReachTheirOwnCalls(t *testing.T) {
	ask := rein.Func("ask", "", func(ctx context.Context, in struct{ Q string }) (string, error) {
		d, err := rein.CallFrom(ctx).Ask(rein.Question{Prompt: in.Q})
		return in.Q + "=" + d.Answer, err
	})
	ask.Effect = rein.ReadOnly
	s := open(t, &rein.Agent{Model: llmtest.Script(call("ask", `{"Q":"a"}`).Call("ask", `{"Q":"b"}`), say("ok")), Tools: toolsets(ask)}, "", nil)
	res, _ := s.Run(t.Context(), "Go")
	equal(t, "questions", len(res.Pending), 2)
	for _, q := range []rein.Question{res.Pending[1], res.Pending[0]} {
		check(t, s.Decide(t.Context(), q.ID, rein.Decision{Answer: q.Prompt + "!"}))
	}
	got := results(must(s.Wait(t.Context(), "")).Messages)
	equal(t, "answers", got[0].Text+" "+got[1].Text, "a=a! b=b!")
}

func TestUrgentInputAndCancelRejectPendingApprovals(t *testing.T) {
	for _, cancel := range []bool{false, true} {
		agent := &rein.Agent{Model: llmtest.Script(call("pay", `{}`), say("ok")), Tools: toolsets(echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}}}
		s := open(t, agent, "", nil)
		paused, _ := s.Run(t.Context(), "Go")
		if cancel {
			check(t, s.Cancel("", nil))
		} else {
			equal(t, "status", must(s.Send(t.Context(), rein.Input{Text: "Stop", Priority: rein.Now})).Status, rein.Steered)
		}
		res, err := s.Wait(t.Context(), "")
		equal(t, "cancelled", errors.Is(err, rein.Cancelled), cancel)
		contains(t, results(res.Messages)[0].Text, "did not run")
		if err := s.Decide(t.Context(), paused.Pending[0].ID, rein.Decision{Approve: true}); !errors.Is(err, rein.ErrNotPending) {
			t.Errorf("a late approval gave %v", err)
		}
	}
}

func TestFinishWaitsForTheModelToSeeARejection(t *testing.T) {
	finish := `{"reason":"Paid."}`
	agent := &rein.Agent{
		Model: llmtest.Script(call("pay", `{}`).Call("finish", finish), call("finish", `{"reason":"Not paid."}`)),
		Tools: toolsets(echo("pay")), MustFinish: true, Policy: rein.Policy{Deny: []string{"pay"}},
	}
	equal(t, "reason", must(agent.Run(t.Context(), "Go", nil)).Finish.Reason, "Not paid.")
}

func TestRememberedApprovalKeepsToWhatAPatternAskedAbout(t *testing.T) {
	var asked []string
	agent := &rein.Agent{
		Model: llmtest.Script(call("pay", `{"to":"ext-a"}`), call("pay", `{"to":"ext-a"}`), call("pay", `{"to":"ext-b"}`), say("ok")),
		Tools: toolsets(echo("pay")), Policy: rein.Policy{Ask: []string{"pay(ext-*)"}},
		Approver: func(_ context.Context, q *rein.Question) (rein.Decision, error) {
			asked = append(asked, q.Grants[0].Subject)
			return rein.Decision{Approve: true, Remember: true}, nil
		},
	}
	must(agent.Run(t.Context(), "Go", nil))
	equal(t, "asked about", fmt.Sprint(asked), "[ext-a ext-b]")
}

func TestWaitingForAPersonUsesNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := &rein.Agent{
			Model: llmtest.Script(call("pay", `{}`), say("ok")), Tools: toolsets(echo("pay")), Policy: rein.Policy{Ask: []string{"pay"}},
			Limits: rein.Limits{Time: time.Second},
			Approver: func(context.Context, *rein.Question) (rein.Decision, error) {
				time.Sleep(time.Hour)
				return rein.Decision{}, errors.New("away")
			},
		}
		s := open(t, agent, "", nil)
		_, _ = s.Run(t.Context(), "Go") // it pauses
		decideAll(t, s, true)
		equal(t, "text", must(s.Wait(t.Context(), "")).Text, "ok")
	})
}
