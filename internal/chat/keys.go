package chat

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
)

// commands are the lines of /help, each starting with its name.
var commands = []string{
	"/model VENDOR/NAME   change model, and keep the conversation",
	"/resume [N or ID]    list earlier sessions, or carry one on",
	"/new                 start another session",
	"/continue            carry on after an interrupt, a limit or a failure",
	"/help                show the commands and keys",
	"/quit                leave; the session is kept",
}

const keys = `Enter                send; while the agent works, steer it
Tab                  queue a follow-up for when it has finished
Esc                  interrupt it
Ctrl-J, Alt-Enter    start a new line
Up, Down             recall earlier messages; Up takes back those that wait
Ctrl-C               clear the input, else interrupt, else (twice) leave
Ctrl-D               leave`

func (u *ui) key(key tea.KeyPressMsg) tea.Cmd {
	const again = "Press Ctrl-C again to leave"
	name, warned := key.String(), u.hint == again
	switch u.hint = ""; {
	case u.leaving:
	case name == "enter":
		u.submit(rein.Next)
	case name == "tab" && len(u.completions()) > 0:
		u.input.set(strings.Fields(u.completions()[0])[0] + " ")
	case name == "tab":
		u.submit(rein.Later)
	case name == "ctrl+c" && !u.input.empty():
		u.input.take() // Up brings it back
	case name == "ctrl+c" && u.busy() && u.session == "", name == "ctrl+d" && u.input.empty():
		u.leaving = true
	case (name == "esc" || name == "ctrl+c") && (u.busy() || u.question() != nil):
		u.do(u.link.interrupt)
	case name == "ctrl+c":
		u.leaving, u.hint = warned, again
	case name == "ctrl+z":
		return tea.Suspend
	case name == "up" && u.input.empty() && len(u.waiting) > 0:
		u.do(u.link.withdraw)
	default:
		u.input.key(key)
	}
	return nil
}

// completions returns the commands whose name is being typed.
func (u *ui) completions() (found []string) {
	typed := u.input.text
	for _, line := range commands {
		if typed != "" && strings.HasPrefix(strings.Fields(line)[0], typed) {
			found = append(found, line)
		}
	}
	return found
}

func (u *ui) submit(priority rein.Priority) {
	text, q := u.input.message(), u.question()
	taken := false
	switch command := regexp.MustCompile(`^/([a-z]+)(?: +(\S+))? *$`).FindStringSubmatch(text); {
	case strings.TrimSpace(text) == "":
	case command != nil:
		taken = u.command(command[1], command[2])
	// What was being typed before a question came is no answer to it.
	case q != nil && q.ID == u.answering && priority == rein.Next:
		if u.answer(q, text) {
			u.input.set("")
		}
	default:
		in := rein.Input{Text: text, Priority: priority}
		taken = u.do(func(ctx context.Context) outcome {
			in.Files = u.files // from here on they belong to the link
			out := u.link.send(ctx, in)
			if out.err == nil {
				u.files = nil
			}
			return out
		})
	}
	if taken {
		u.input.take()
	}
}

func (u *ui) answer(q *rein.Question, text string) bool {
	d, ok := screen.ParseAnswer(q, text)
	if !ok && q.Kind == rein.AskApproval {
		d, ok = rein.Decision{By: d.By, Reason: text}, true
	}
	if !ok {
		u.input.take()
		u.hint = "That does not answer the question. Esc leaves it unanswered"
		return false
	}
	id := q.ID
	return u.do(func(ctx context.Context) outcome {
		if err := u.link.session.Decide(ctx, id, d); err != nil {
			return outcome{err: err, unsent: []string{text}}
		}
		return outcome{}
	})
}

// command does what a slash command says, and reports whether it could.
func (u *ui) command(name, arg string) bool {
	goTo := func(next Next) bool {
		if u.busy() {
			u.hint = "The agent is working: wait, or press Esc"
			return false
		}
		u.next, u.leaving = next, true
		return true
	}
	switch {
	case name == "quit" || name == "exit":
		u.leaving = true
	case name == "help":
		u.note(screen.Plain, strings.Join(commands, "\n")+"\n\n"+keys)
	case name == "continue" && !u.stopped && len(u.waiting) == 0:
		u.hint = "There is nothing to carry on"
	case name == "continue":
		return u.do(u.link.resume)
	case name == "new":
		return goTo(Next{})
	case name == "model" && arg == "":
		u.note(screen.Plain, "The model is "+u.opts.Model.Name+". To change it, type /model VENDOR/NAME or /model local.")
	case name == "model":
		return goTo(Next{Session: u.session, Model: arg})
	case name == "resume" && arg == "":
		return u.do(func(ctx context.Context) (out outcome) {
			if out.recent, out.err = u.opts.Recent(ctx); out.err == nil && len(out.recent) == 0 {
				out.err = errors.New("there are no other sessions")
			}
			return out
		})
	case name == "resume":
		if n, err := strconv.Atoi(arg); err == nil && n >= 1 && n <= len(u.recent) {
			arg = u.recent[n-1].ID
		}
		return goTo(Next{Session: arg})
	default:
		u.hint = "No such command: see /help, or start with a space to send this"
		return false
	}
	return true
}
