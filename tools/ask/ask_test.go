package ask_test

import (
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/tools/ask"
	"github.com/rein/rein/tools/internal/tooltest"
)

var agent = rein.Agent{Tools: []rein.Toolset{ask.Toolset{}}, Policy: rein.Policy{ReadOnly: true}}

func TestAQuestionPausesUntilAnotherProcessAnswers(t *testing.T) {
	for _, c := range []struct {
		args     string
		kind     rein.QuestionKind
		decision rein.Decision
		want     string
	}{
		{`{"question":"Q"}`, rein.AskText, rein.Decision{Answer: "Oslo"}, "Oslo"},
		{`{"question":"Q"}`, rein.AskText, rein.Decision{Reason: "Busy."}, "The user gave no answer. Busy."},
		{`{"question":"Q","choices":["a","b"]}`, rein.AskChoice, rein.Decision{Answer: "b"}, "b"},
		{`{"question":"Q","kind":"confirm"}`, rein.AskConfirm, rein.Decision{Approve: true}, "Yes."},
		{`{"question":"Q","kind":"confirm"}`, rein.AskConfirm, rein.Decision{Reason: "Later."}, "No. Later."},
	} {
		opts := &rein.Options{Store: journal.NewMemory(), Session: "s"}
		d := tooltest.Open(t, agent, opts)
		pending := d.Play(llmtest.Call("ask", c.args)).Pending
		if len(pending) != 1 || pending[0].Kind != c.kind || pending[0].Prompt != "Q" {
			t.Fatalf("%s asked %+v", c.args, pending)
		}
		_ = d.Close()
		d = tooltest.Open(t, agent, opts)
		if err := d.Decide(t.Context(), pending[0].ID, c.decision); err != nil {
			t.Fatal(err)
		}
		if res, _ := d.Wait(t.Context(), d.Snapshot().Run); tooltest.Last(t, res).Text != c.want {
			t.Errorf("%s gave %q", c.args, tooltest.Last(t, res).Text)
		}
	}
}

func TestAQuestionThatCannotBeAnsweredIsNotAsked(t *testing.T) {
	d := tooltest.Open(t, agent, nil)
	d.Fails("ask", tooltest.Args{"question": "Q", "kind": "choice"}, "needs choices")
	d.Fails("ask", tooltest.Args{"question": "Q", "choices": []string{"a", ""}}, "empty")
}
