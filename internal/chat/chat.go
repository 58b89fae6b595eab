// Package chat is a conversation with an agent in a terminal.
//
// What is finished is printed once, into the terminal's own scrollback. Only a few
// lines at the bottom are redrawn: the work in progress, the input and the status.
// All that is shown of a session comes from its events, so a resumed one looks
// as it did.
package chat

import (
	"context"
	"errors"

	tea "charm.land/bubbletea/v2"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
)

// Options describe one session's conversation.
type Options struct {
	// Open is given the first message, so that no session is made until there is
	// one. With Resumed it is called at once, with none.
	Open    func(ctx context.Context, first string) (*rein.Session, error)
	Resumed bool
	// Shown says that the session's history is on the screen already.
	Shown bool
	// Files go with the first message.
	Files []string
	// Greeting comes first.
	Greeting string
	Model    llm.Info
	Color    bool
	// Width is the terminal's at the start. It defaults to 80.
	Width int
	// Recent lists the sessions that /resume offers.
	Recent func(context.Context) ([]Recent, error)
}

// Recent is an earlier session.
type Recent struct{ ID, Summary string }

// Next is where the user goes after a conversation.
type Next struct {
	Quit bool
	// Session is the one to carry on, or "" for a new one. With Quit it is the one that was open.
	Session string
	// Model, if set, is the model to change to.
	Model string
}

// Run holds the conversation on stdin and stdout, until the user quits or asks for
// another session or model, or ctx ends. It closes the session.
func Run(ctx context.Context, opts *Options) (Next, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &link{open: opts.Open, jobs: make(chan job, maxJobs)}
	u := newUI(opts, l)
	program := tea.NewProgram(u, tea.WithoutSignalHandler(), tea.WithFPS(30))
	l.tell = program.Send
	defer context.AfterFunc(ctx, func() { program.Send(leave{}) })()
	l.all.Go(func() { l.work(ctx) })

	_, err := program.Run()
	err = errors.Join(err, u.failed)
	cancel()
	close(l.jobs)
	l.all.Wait()
	if l.session != nil {
		err = errors.Join(err, l.session.Close())
		if u.next.Quit {
			u.next.Session = l.session.ID()
		}
	}
	return u.next, err
}
