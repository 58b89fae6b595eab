package temporal

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
)

var errHandedOver = errors.New("the run was handed over to another worker")

// leaving is the store as one visit sees it. A worker that must leave stops
// writing, as if it had died. So the journal gets no false ending, and the next
// worker goes on with what is left of the run's limits.
type leaving struct {
	journal.Store
	id             string
	visit, working context.Context
	left           atomic.Bool

	// Steering must not overtake the task. So if this is the session's first visit,
	// its letters are not read until mail is closed.
	first bool
	mail  chan struct{}
}

type leavingLease struct {
	journal.Lease
	store   *leaving
	delayed bool
}

func (s *leaving) Hold(ctx context.Context, h journal.Header, mode journal.Mode) (journal.Lease, error) {
	lease, err := s.Store.Hold(ctx, h, mode)
	if err != nil {
		return nil, err
	}
	return &leavingLease{lease, s, s.first && h.ID == s.id}, nil
}

func (l *leavingLease) Append(ctx context.Context, sync bool, entries ...journal.Entry) error {
	s := l.store
	if s.left.Load() || s.visit.Err() != nil || s.working.Err() != nil && slices.ContainsFunc(entries, startsTurn) {
		s.left.Store(true) // for its sub-agents and its parent too
		return errHandedOver
	}
	return l.Lease.Append(ctx, sync, entries...)
}

func startsTurn(e journal.Entry) bool {
	ev, _ := rein.ParseEvent(e.Data) // the session has just written it
	_, ok := ev.(*rein.TurnStart)
	return ok
}

func (l *leavingLease) Letters(ctx context.Context, take func([]byte) error) error {
	if l.delayed {
		select {
		case <-l.store.mail:
		default:
			return nil
		}
	}
	return l.Lease.Letters(ctx, take)
}

func (l *leavingLease) Wait(ctx context.Context) error {
	if l.delayed {
		select {
		case <-l.store.mail:
		case <-ctx.Done():
		}
	}
	return l.Lease.Wait(ctx)
}
