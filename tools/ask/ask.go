// Package ask lets the model put a question to the user.
//
// The question goes to [rein.Agent.Approver]. Without one the run pauses, and
// any process can answer later with [rein.Session.Decide].
package ask

import (
	"context"
	"errors"
	"strings"

	"github.com/rein/rein"
)

// Toolset gives a session the tool ask.
type Toolset struct{}

// Open implements [rein.Toolset].
func (Toolset) Open(context.Context, *rein.Scope) (*rein.Kit, error) {
	tool := rein.Func("ask", "Asks the user a question and waits for the answer. Use it only for what you can't find out or decide yourself.", ask)
	tool.Effect, tool.Source = rein.ReadOnly, rein.SourceBuiltin
	return &rein.Kit{Tools: []*rein.Tool{tool}}, nil
}

type args struct {
	Question string            `json:"question" min:"1"`
	Kind     rein.QuestionKind `json:"kind,omitempty" enum:"text,choice,confirm" jsonschema:"confirm is yes or no; default text"`
	Choices  []string          `json:"choices,omitempty" jsonschema:"the options, for a choice"`
}

func ask(ctx context.Context, in args) (string, error) {
	if len(in.Choices) > 0 && in.Kind != rein.AskConfirm {
		in.Kind = rein.AskChoice
	} else {
		in.Choices = nil
	}
	for _, choice := range in.Choices {
		if strings.TrimSpace(choice) == "" {
			return "", errors.New("a choice is empty: give each one a text")
		}
	}
	d, err := rein.CallFrom(ctx).Ask(rein.Question{Kind: in.Kind, Prompt: in.Question, Choices: in.Choices})
	switch {
	case err != nil:
		return "", err
	case in.Kind == rein.AskConfirm && d.Approve:
		return strings.TrimSpace("Yes. " + d.Answer), nil
	case in.Kind == rein.AskConfirm:
		return strings.TrimSpace("No. " + d.Reason), nil
	case d.Answer == "":
		return strings.TrimSpace("The user gave no answer. " + d.Reason), nil
	}
	return d.Answer, nil
}
