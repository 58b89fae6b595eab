package rein

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rein/rein/internal/clip"
)

// start stores first and then begins a run with in, or resumes the latest if in is nil.
func (s *Session) start(ctx context.Context, in *Input, first ...Event) error {
	start := &Start{Resumed: in == nil}
	if in != nil {
		start.Run, start.Task = in.ID, clip.Head(in.Text, 2000)
		first = append(s.run.abandon(errors.New("its run was stopped"), false), first...)
	}
	if err := s.recordLocked(true, append(first, start)...); err != nil {
		return err
	}
	ctx, s.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	s.running.Go(func() { s.drive(ctx) })
	return nil
}

// Run sends text and waits for the run that takes it. If ctx ends, so does that run.
func (s *Session) Run(ctx context.Context, text string) (*Result, error) {
	receipt, err := s.Send(ctx, Input{Text: text})
	if err != nil {
		return nil, err
	}
	defer s.cancelWith(ctx, receipt.Input)()
	return s.Wait(context.WithoutCancel(ctx), receipt.Input)
}

// cancelWith cancels an input or its run, or any run, when ctx ends.
func (s *Session) cancelWith(ctx context.Context, input string) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		if s.CancelInput(input) == nil {
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.cancel != nil && (input == "" || s.inputs[input] == s.run.id) {
			s.cancel(context.Cause(ctx))
		}
	})
}

// Resume carries on the latest run if it did not complete, or else starts the
// next pending input, and returns the run's id. With nothing to do it does nothing.
func (s *Session) Resume(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.usable()
	switch r := s.run; {
	case err != nil || s.cancel != nil:
	case r != nil && (r.open || s.ended[r.id].Stop != Completed):
		err = s.start(ctx, nil)
	case len(s.inbox) > 0:
		err = s.start(ctx, &s.inbox[0].Input)
	case r == nil:
		err = fmt.Errorf("%w: session %s has no run to resume; send it a message", ErrInput, s.ID())
	}
	if err != nil {
		return "", err
	}
	return s.run.id, nil
}

// Cancel ends a run that is going or paused; an empty id means the current one.
// The reason, which may be nil, becomes the cause of the run's error. Cancel does
// not wait: [Session.Wait] does.
func (s *Session) Cancel(run string, reason error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return err
	}
	if !s.unfinished() || run != "" && run != s.run.id {
		return fmt.Errorf("run %q: %w", run, ErrWrongRun)
	}
	if s.cancel == nil {
		if err := s.start(s.base, nil); err != nil {
			return err
		}
	}
	s.cancel(reason)
	return nil
}

// CancelInput withdraws a pending input. One that was applied gives [ErrNotPending].
func (s *Session) CancelInput(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return err
	}
	if s.waiting(id) == nil {
		return fmt.Errorf("input %q: %w", id, ErrNotPending)
	}
	defer s.announce()
	return s.recordLocked(true, &InputCancelled{ID: id})
}

// Wait returns the ending of a run, named by its id or by that of any of its
// inputs, and its error. An empty id waits until no run is going. If a queued
// input is held up by a run that did not complete, Wait returns that run's ending.
func (s *Session) Wait(ctx context.Context, id string) (*Result, error) {
	return s.await(ctx, func() (*Result, error) { return s.outcome(id) })
}

// Drain waits until no run is going, and from that moment takes no more requests,
// so that [Session.Close] cancels nothing. What another process posts then waits
// for the next holder. It returns the last ending.
func (s *Session) Drain(ctx context.Context) (*Result, error) {
	return s.await(ctx, func() (*Result, error) {
		defer s.retire()
		return s.outcome("")
	})
}

// retire makes an idle session take no more requests, and reports whether it is idle.
func (s *Session) retire() bool {
	s.closed = s.closed || s.cancel == nil
	return s.cancel == nil
}

func (s *Session) await(ctx context.Context, outcome func() (*Result, error)) (*Result, error) {
	for {
		s.mu.Lock()
		res, err := outcome()
		if res == nil && err == nil && s.settled == nil {
			s.settled = make(chan struct{})
		}
		settled := s.settled
		s.mu.Unlock()
		if res != nil {
			return res, res.Err()
		} else if err != nil {
			return nil, err
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (s *Session) outcome(id string) (*Result, error) {
	run := s.inputs[id]
	switch {
	case run != "" && s.ended[run] != nil:
		return new(*s.ended[run]), nil
	case id != "" && run == "" && s.waiting(id) == nil:
		return nil, fmt.Errorf("input %q is unknown or was cancelled: %w", id, ErrNotPending)
	case s.cancel != nil:
		return nil, nil
	case s.run != nil && !s.run.open && (id == "" || s.ended[s.run.id].Stop != Completed):
		return new(*s.ended[s.run.id]), nil
	}
	return nil, cmp.Or(s.usable(), errors.New("no run is going: call Send or Resume"))
}
