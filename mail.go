package rein

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/rein/rein/internal/clip"
)

// A letter is a request from another process to a session's holder. Each can be
// taken twice without harm.
type letter struct {
	Input       *Input    `json:"input,omitzero"`
	Question    string    `json:"question,omitzero"`
	Decision    *Decision `json:"decision,omitzero"`
	Cancel      string    `json:"cancel,omitzero"` // a run
	CancelInput string    `json:"cancel_input,omitzero"`
}

// Send durably posts an input, which the session's present or next holder takes
// up. It returns the input's id. Files can't be posted.
func (st Stored) Send(ctx context.Context, in Input) (string, error) {
	if len(in.Files) > 0 {
		return "", fmt.Errorf("%w: only the session's holder can add files", ErrInput)
	}
	if err := in.check(); err != nil {
		return "", err
	}
	return in.ID, st.post(ctx, func(now *state) (letter, error) {
		err := now.admits(&in)
		in.ExpectRun = "" // it has been acknowledged now, so it must not be dropped later
		return letter{Input: &in}, err
	})
}

// Decide posts a decision on a pending question.
func (st Stored) Decide(ctx context.Context, id string, d Decision) error {
	return st.post(ctx, func(now *state) (letter, error) {
		_, err := now.fit(id, &d)
		return letter{Question: id, Decision: &d}, err
	})
}

// Cancel posts the cancellation of a run; an empty id means the current one.
func (st Stored) Cancel(ctx context.Context, run string) error {
	return st.post(ctx, func(now *state) (letter, error) {
		if !now.unfinished() || run != "" && run != now.run.id {
			return letter{}, fmt.Errorf("run %q: %w", run, ErrWrongRun)
		}
		return letter{Cancel: now.run.id}, nil
	})
}

// CancelInput posts the withdrawal of a pending input.
func (st Stored) CancelInput(ctx context.Context, id string) error {
	return st.post(ctx, func(now *state) (letter, error) {
		if _, known := now.inputs[id]; known && now.waiting(id) == nil {
			return letter{}, fmt.Errorf("input %q: %w", id, ErrNotPending)
		}
		return letter{CancelInput: id}, nil
	})
}

func (st Stored) post(ctx context.Context, write func(*state) (letter, error)) error {
	var now state
	if err := st.fold(ctx, &now); err != nil {
		return err
	}
	l, err := write(&now)
	if err != nil {
		return err
	}
	data, err := json.Marshal(l, jsonForm)
	if err != nil {
		return err
	}
	return st.Store.Post(ctx, st.ID, data)
}

// openMailbox takes up the letters that are waiting, and then each that arrives.
// It is also what notices a lost lease.
func (s *Session) openMailbox(ctx context.Context) error {
	if s.journal == nil {
		return nil
	}
	if err := s.takeLetters(ctx); err != nil {
		return err
	}
	ctx, s.unwatch = context.WithCancel(s.base)
	s.watchers.Go(func() {
		var err error
		for err == nil {
			if err = s.journal.Wait(ctx); err == nil {
				err = s.takeLetters(ctx)
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.closed {
			_ = s.fail(err)
		}
	})
	return nil
}

func (s *Session) takeLetters(ctx context.Context) error {
	return s.journal.Letters(ctx, func(data []byte) error {
		var l letter
		err := decodeValue(data, &l)
		switch {
		case err != nil:
		case l.Input != nil:
			l.Input.Files = nil
			_, err = s.send(ctx, *l.Input, true)
		case l.Decision != nil:
			err = s.Decide(ctx, l.Question, *l.Decision)
		case l.Cancel != "":
			err = s.Cancel(l.Cancel, errors.New("another process asked for it"))
		case l.CancelInput != "":
			err = s.CancelInput(l.CancelInput)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if down := cmp.Or(s.usable(), ctx.Err()); err == nil || down != nil {
			return cmp.Or(down, err) // if it was not taken, it waits for the next holder
		} else if errors.Is(err, ErrNotPending) || errors.Is(err, ErrWrongRun) {
			return nil // it was overtaken
		}
		return s.recordLocked(true, &Notice{Text: clip.Clean(fmt.Sprintf("A posted request was refused: %v. It was: %.2000s", err, data))})
	})
}
