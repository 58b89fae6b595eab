package rein

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/llm"
)

// A Question is what a call needs from a person. For [Call.Ask], set Kind, Prompt
// and Choices; the session sets the rest.
type Question struct {
	ID string `json:"id"`
	// Kind defaults to [AskText].
	Kind    QuestionKind `json:"kind"`
	Prompt  string       `json:"prompt,omitzero"`
	Choices []string     `json:"choices,omitempty"`

	// Call is the waiting call in this session. Agents lists the sub-agents that
	// the question came up through, outermost first.
	Call   string   `json:"call"`
	Agents []string `json:"agents,omitempty"`
	// Tool and Args are the call that asks. An approval binds to exactly these.
	Tool string          `json:"tool"`
	Args json.RawMessage `json:"args"`
	// Preview is the tool's own account of the call, such as a diff.
	Preview string `json:"preview,omitzero"`
	// Grants are what [Decision.Remember] would allow from now on.
	Grants []Grant `json:"grants,omitempty"`
}

// QuestionKind says what sort of decision a question needs.
type QuestionKind string

// The kinds of question.
const (
	AskApproval QuestionKind = "approval" // may this call run?
	AskText     QuestionKind = "text"
	AskChoice   QuestionKind = "choice"
	AskConfirm  QuestionKind = "confirm"
)

// A Decision settles one question. The zero value rejects it.
type Decision struct {
	// Approve lets a call run, or confirms.
	Approve bool `json:"approve,omitzero"`
	// Remember extends an approval to the question's Grants for the rest of the session.
	Remember bool `json:"remember,omitzero"`
	// Args replaces an approved call's arguments, which are then checked again.
	Args json.RawMessage `json:"args,omitzero"`
	// Answer is the text, or one of the choices.
	Answer string `json:"answer,omitzero"`
	// Reason tells the model why a call was rejected.
	Reason string `json:"reason,omitzero"`
	// By names who decided.
	By string `json:"by,omitzero"`
}

func (st *state) questions() (open []Question) {
	for _, q := range st.run.pending() {
		open = append(open, q.Question)
	}
	return open
}

// fit checks a decision against the open question that it is for, and tidies it.
func (st *state) fit(id string, d *Decision) (*posed, error) {
	q := st.run.question(id)
	if q == nil {
		return nil, fmt.Errorf("question %q: %w", id, ErrNotPending)
	}
	d.Answer, d.Reason = clip.Clean(d.Answer), clip.Clean(d.Reason)
	if q.Kind == AskChoice && d.Answer != "" && !slices.Contains(q.Choices, d.Answer) {
		return nil, fmt.Errorf("%w: %.100q is not one of the choices %q", ErrInput, d.Answer, q.Choices)
	}
	if len(d.Args) == 0 || string(d.Args) == "null" || !d.Approve || q.Kind != AskApproval {
		d.Args = nil
		return q, nil
	}
	call := llm.NewCall("", "", d.Args)
	if d.Args = call.Args; call.Malformed != "" {
		return nil, fmt.Errorf("%w: the changed arguments: %s", ErrInput, call.Malformed)
	}
	return q, nil
}

// Decide settles a pending question, once. The last decision resumes a paused run.
func (s *Session) Decide(ctx context.Context, id string, d Decision) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	q, err := s.fit(id, &d)
	if err = cmp.Or(s.usable(), err); err != nil {
		return err
	}
	// Tell the person now. A sub-agent's tool is out of reach here, and checks them when it runs.
	if tool := s.setup.tools[q.Tool]; d.Args != nil && len(q.Agents) == 0 && s.parent == nil && tool != nil {
		if _, err := s.checkerLocked(tool).Check(d.Args); err != nil {
			return fmt.Errorf("%w: the changed arguments: %w", ErrInput, err)
		}
	}
	decided := &Decided{ID: id, Decision: d}
	if s.cancel == nil && len(s.run.pending()) == 1 {
		return s.start(ctx, nil, decided)
	}
	return s.recordLocked(true, decided)
}

// consult puts the open questions to the approver, and reports whether the batch can go on.
func (s *Session) consult(ctx context.Context) bool {
	if s.root.Approver == nil || s.parent != nil {
		return false
	}
	step, done := s.step(ctx, false)
	defer done()
	defer func() { // waiting for a person is not work
		s.mu.Lock()
		defer s.mu.Unlock()
		s.run.mark = time.Now()
	}()
	for step.Err() == nil {
		open := s.Snapshot().Pending
		if len(open) == 0 {
			break
		}
		var d Decision
		err := protect(func() (err error) {
			d, err = s.root.Approver(step, &open[0])
			return err
		})
		if err == nil && step.Err() == nil {
			err = s.Decide(step, open[0].ID, d)
		}
		if still := s.Snapshot().Pending; err != nil && step.Err() == nil && len(still) > 0 && still[0].ID == open[0].ID {
			if !errors.Is(err, Paused) {
				_ = s.record(&Notice{Text: "No decision was made: " + clip.Clean(err.Error())})
			}
			return false
		}
	}
	return true
}
