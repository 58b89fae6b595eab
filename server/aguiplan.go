package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
)

func badResume(format string, args ...any) error {
	return refuse(http.StatusBadRequest, codeBadResume, format, args...)
}

// plan works out what is new in the request. What the journal has already is a
// retry, and is answered from the journal.
func (run *aguiRun) plan() error {
	snap, err := run.h.snapshot(run.Context(), run.info.ID)
	if err != nil {
		return err
	}
	had, frontCalls, err := run.survey(snap.Position)
	if err != nil {
		return err
	}
	retried := snap.Position
	repeats := func(id string) bool {
		if seq := had[id]; seq > 0 {
			retried.Seq = min(retried.Seq, seq-1)
		}
		return had[id] > 0
	}
	run.inputs = slices.DeleteFunc(run.inputs, func(in rein.Input) bool { return repeats(in.ID) })
	for _, m := range run.news {
		repeats(frontCalls[m.ToolCallID])
	}
	for _, entry := range run.in.Resume {
		if !repeats(entry.InterruptID) && !slices.ContainsFunc(snap.Pending, func(q rein.Question) bool { return q.ID == entry.InterruptID }) {
			return badResume("the thread has no interrupt %.100q", entry.InterruptID)
		}
	}
	fresh := len(run.inputs) > 0 || slices.ContainsFunc(run.in.Resume, func(e resumeEntry) bool { return had[e.InterruptID] == 0 })
	for _, q := range snap.Pending {
		if err := run.answer(q, fresh); err != nil {
			return err
		}
	}
	if len(run.inputs) > 0 {
		run.inputs[0].Text += run.context(snap.Messages)
	} else if len(run.decisions) == 0 && retried != snap.Position {
		run.from = &place{at: retried}
	}
	return nil
}

// survey sets run.from to the place at a position, and returns the entry of each input and
// decision, and the question of each call to a front-end tool.
func (run *aguiRun) survey(at rein.Position) (had map[string]int64, frontCalls map[string]string, err error) {
	ctx, id := run.Context(), run.info.ID
	had, frontCalls = map[string]int64{}, map[string]string{}
	var delegated int64 // the first sub-agent of a turn that has not ended there
	err = run.h.skim(ctx, id, func(ev rein.Event) {
		switch ev := ev.(type) {
		case *rein.InputAccepted:
			had[ev.ID] = ev.Seq
		case *rein.Asked:
			if isFront(ev.Question) {
				frontCalls[ev.Question.Call] = ev.Question.ID
			}
		case *rein.Decided:
			had[ev.ID] = ev.Seq
		case *rein.Delegated:
			delegated = cmp.Or(delegated, ev.Seq)
		case *rein.TurnEnd:
			if ev.Seq <= at.Seq {
				delegated = 0
			}
		}
	}, "input", "asked", "decided", "delegated", "turn_end")
	if err != nil {
		return nil, nil, err
	}
	run.from = &place{}
	if delegated > 0 {
		for ev, err := range run.h.stored(id).Events(ctx, rein.Position{Seq: delegated - 1}) {
			if err != nil {
				return nil, nil, err
			} else if ev.Head().Seq <= at.Seq {
				run.from.advance(ev, time.Time{}) // to where each paused sub-agent stands
			}
		}
	}
	run.from.at = at
	return had, frontCalls, nil
}

// answer finds the request's decision on a question. With owed, an interrupt must have one.
func (run *aguiRun) answer(q rein.Question, owed bool) error {
	if isFront(q) {
		run.front.keep(q.Tool)
		for _, m := range slices.Backward(run.news) {
			if m.Role == "tool" && m.ToolCallID == q.Call {
				text, _, err := m.parts()
				run.decisions = append(run.decisions, decision{q.ID, rein.Decision{Answer: text, Reason: m.Error}})
				return err
			}
		}
		if len(run.inputs) > 0 {
			run.decisions = append(run.decisions, decision{q.ID, rein.Decision{Reason: "the user went on before the application sent a result"}})
		}
		return nil
	}
	for _, entry := range run.in.Resume {
		if entry.InterruptID == q.ID {
			d, err := entry.decision(q)
			run.decisions = append(run.decisions, decision{q.ID, d})
			return err
		}
	}
	if owed {
		return badResume("the thread waits for interrupt %q: resume must answer or cancel every one", q.ID)
	}
	return nil
}

// decision reads a payload, which fits the interrupt's responseSchema or is its one value bare.
func (e resumeEntry) decision(q rein.Question) (rein.Decision, error) {
	if e.Status == "cancelled" {
		return rein.Decision{}, nil
	}
	var p struct {
		Approved   *bool           `json:"approved"`
		EditedArgs json.RawMessage `json:"editedArgs"`
		Reason     string          `json:"reason"`
		Answer     *string         `json:"answer"`
	}
	yesOrNo := q.Kind == rein.AskApproval || q.Kind == rein.AskConfirm
	var into any = &p
	if bare := !bytes.HasPrefix(e.Payload, []byte("{")); bare && yesOrNo {
		into = &p.Approved
	} else if bare {
		into = &p.Answer
	}
	switch fits := e.Status == "resolved" && jsonv2.Unmarshal(e.Payload, into) == nil; {
	case fits && yesOrNo && p.Approved != nil:
		return rein.Decision{Approve: *p.Approved, Args: p.EditedArgs, Reason: p.Reason}, nil
	case fits && !yesOrNo && p.Answer != nil:
		return rein.Decision{Answer: *p.Answer}, nil
	}
	return rein.Decision{}, badResume("interrupt %q must be cancelled, or resolved with a payload that fits its responseSchema", q.ID)
}

// context words the client's context and system messages, unless the model has
// just these. They go with the user's message, and so have only its authority.
func (run *aguiRun) context(earlier []llm.Message) string {
	const heading = "\n\nContext from the application:"
	var b strings.Builder
	for _, m := range run.conversation {
		if m.Role == "system" || m.Role == "developer" {
			text, _, _ := m.parts() // these are only ever text
			b.WriteString("\n" + text)
		}
	}
	for _, c := range run.in.Context {
		b.WriteString("\n" + c.Description + ": " + c.Value)
	}
	for _, m := range slices.Backward(earlier) {
		if _, last, ok := strings.Cut(m.Text(), heading); ok && last == b.String() {
			return ""
		} else if ok {
			break
		}
	}
	if b.Len() == 0 {
		return ""
	}
	return heading + b.String()
}
