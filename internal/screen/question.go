package screen

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/rein/rein"
)

// User names the person at the terminal, as the maker of a decision.
func User() string { return cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME"), "user") }

// Question writes a question with all that an approval would bind to.
func (t *Transcript) Question(q *rein.Question) {
	who := strings.Join(append(slices.Clip(q.Agents), q.Tool), " › ")
	t.Print(Yellow, "? %s: %s [%s]", who, q.Prompt, q.ID)
	for i, choice := range q.Choices {
		t.Print(Plain, "  %d. %s", i+1, choice)
	}
	var args bytes.Buffer
	if q.Preview != "" {
		t.Diff(q.Preview)
	} else if q.Kind == rein.AskApproval && json.Indent(&args, q.Args, "", "  ") == nil {
		t.Diff(args.String())
	}
}

// AnswerForm says what can be typed at a question.
func AnswerForm(q *rein.Question) string {
	switch q.Kind {
	case rein.AskApproval:
		var grants []string
		for _, g := range q.Grants {
			if g.Subject != "" {
				g.Name += "(" + Line(g.Subject, 40) + ")"
			}
			grants = append(grants, g.Name)
		}
		return fmt.Sprintf("y (once), a (allow %s for this session), or n and a reason if you like", strings.Join(grants, ", "))
	case rein.AskConfirm:
		return "y or n"
	case rein.AskChoice:
		return fmt.Sprintf("one of %q, or its number", q.Choices)
	}
	return "your answer"
}

// ParseAnswer reads what a person typed, and reports whether it fits the question.
func ParseAnswer(q *rein.Question, text string) (d rein.Decision, ok bool) {
	text, d.By = strings.TrimSpace(text), User()
	switch q.Kind {
	case rein.AskText:
		d.Approve, d.Answer = true, text
		return d, text != ""
	case rein.AskChoice:
		i := slices.IndexFunc(q.Choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if n, err := strconv.Atoi(text); i < 0 && err == nil {
			i = n - 1
		}
		if ok = i >= 0 && i < len(q.Choices); ok {
			d.Approve, d.Answer = true, q.Choices[i]
		}
		return d, ok
	}
	// Only a bare yes approves: "yes, but…" is no approval of this call as it stands.
	word, rest, _ := strings.Cut(text, " ")
	switch strings.ToLower(strings.TrimRight(word, ",.")) {
	case "n", "no":
		d.Reason = rest
		return d, true
	case "a", "always":
		d.Approve, d.Remember = true, true
	case "y", "yes":
		d.Approve = true
	}
	return d, d.Approve && rest == ""
}

// Verdict words a decision.
func Verdict(d rein.Decision) string {
	switch {
	case d.Answer != "":
		return d.Answer
	case d.Approve && d.Remember:
		return "approved for this session"
	case d.Approve:
		return "approved"
	case d.Reason != "":
		return "rejected: " + d.Reason
	}
	return "rejected"
}
