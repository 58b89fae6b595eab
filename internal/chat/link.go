package chat

import (
	"context"
	"errors"
	"sync"

	tea "charm.land/bubbletea/v2"

	"github.com/rein/rein"
)

// maxJobs bounds what can be typed ahead while a session opens.
const maxJobs = 64

// A link does the slow work with the session, in order, away from the screen.
type link struct {
	open    func(context.Context, string) (*rein.Session, error)
	tell    func(tea.Msg)
	jobs    chan job
	session *rein.Session // nil until it is open
	all     sync.WaitGroup
}

type job func(context.Context) outcome

// The messages from a link to the screen, besides events.
type (
	// An outcome is how a job went, and the text that it gives back to the input.
	outcome struct {
		err    error
		unsent []string
		recent []Recent
	}
	// opened is a session with its events so far.
	opened struct {
		id      string
		history []rein.Event
	}
	// leave ends the conversation.
	leave struct{}
)

func (l *link) work(ctx context.Context) {
	for do := range l.jobs {
		l.tell(do(ctx))
	}
}

// connect opens the session if it is not open, and has its events sent to the screen.
func (l *link) connect(ctx context.Context, first string) error {
	if l.session != nil {
		return nil
	}
	s, err := l.open(ctx, first)
	if err != nil {
		return err
	}
	l.session = s
	past, last := opened{id: s.ID()}, s.Snapshot().Position.Seq
	caughtUp := make(chan struct{})
	catchUp := sync.OnceFunc(func() { l.tell(past); past.history, last = nil, 0; close(caughtUp) })
	l.all.Go(func() {
		defer catchUp()
		if last == 0 {
			catchUp()
		}
		for ev, err := range s.Events(ctx, rein.Position{}) {
			if err != nil {
				l.tell(err)
			} else if last == 0 {
				l.tell(ev)
			} else {
				past.history = append(past.history, ev)
				if ev.Head().Seq >= last {
					catchUp()
				}
			}
		}
	})
	<-caughtUp
	return nil
}

func (l *link) send(ctx context.Context, in rein.Input) outcome {
	err := l.connect(ctx, in.Text)
	if err == nil {
		_, err = l.session.Send(context.WithoutCancel(ctx), in) // what was sent before quitting is kept
	}
	if err != nil {
		return outcome{err: err, unsent: []string{in.Text}}
	}
	return outcome{}
}

func (l *link) resume(ctx context.Context) (out outcome) {
	if l.session != nil {
		_, out.err = l.session.Resume(ctx)
	}
	return out
}

// withdraw takes back the inputs that the model has not seen.
func (l *link) withdraw(context.Context) (out outcome) {
	if l.session == nil {
		return out
	}
	for _, in := range l.session.Snapshot().Inputs {
		if l.session.CancelInput(in.ID) == nil { // or it was applied just now
			out.unsent = append(out.unsent, in.Text)
		}
	}
	return out
}

func (l *link) interrupt(ctx context.Context) outcome {
	out := l.withdraw(ctx)
	if l.session != nil {
		_ = l.session.Cancel("", errors.New("the user interrupted")) // the run may just have ended
	}
	return out
}
