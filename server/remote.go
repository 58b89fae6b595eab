package server

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
)

// Bounds on dealing with a session that another process holds.
const (
	pollInterval    = 50 * time.Millisecond
	postTimeout     = 15 * time.Second
	handOverTimeout = 5 * time.Second
)

// A task is a request to a session, in the two forms that it can take.
type task struct {
	front *frontEnd
	here  user
	// post leaves it for the holder. Without one the holder is asked to let go.
	post func(rein.Stored) error
	// taken reports whether an entry is the outcome of what was posted, and if so its error.
	taken func(rein.Event) (bool, error)
	// id is in the notice with which a holder refuses it.
	id string
}

// do carries out a task here or, if another process holds the session, there.
func (h *Handler) do(ctx context.Context, info journal.Info, t task) error {
	try := func() error { return h.use(info.Header, t.front, t.here) }
	var err error
	if t.post == nil || t.front != nil {
		err = h.insist(ctx, info.ID, try)
	} else {
		err = try()
	}
	// Its holder runs a session on its own terms, so even a read-only one may be written to.
	if t.post == nil || !errors.Is(err, journal.ErrBusy) && (!hasCode(err, codeReadOnly) || !info.Held) {
		return err
	}
	if err := t.post(h.stored(info.ID)); err != nil {
		return err
	}
	return h.await(ctx, info, t)
}

// await returns once a letter's outcome is in the journal, so that what a client
// is told survives the death of both processes. If the holder lets go or dies
// first, this handler opens the session, and so takes the letter itself.
func (h *Handler) await(ctx context.Context, info journal.Info, t task) error {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	for seen := info.Last.Seq; pause(ctx, pollInterval); {
		now, err := h.opts.Store.Stat(ctx, info.ID)
		if errors.Is(err, journal.ErrNotFound) {
			return err
		} else if err != nil {
			continue
		} else if !now.Held {
			_ = h.use(now.Header, nil, nil) // the journal says how it went
		} else if now.Last.Seq == seen {
			continue
		}
		for ev, err := range h.stored(info.ID).Events(ctx, rein.Position{Seq: seen}) {
			if err != nil {
				break
			}
			seen = ev.Head().Seq
			if done, err := t.taken(ev); done {
				return err
			} else if n, ok := ev.(*rein.Notice); ok && n.Call == "" && t.id != "" {
				if why, letter, _ := strings.Cut(n.Text, ". It was: "); strings.Contains(letter, `"`+t.id+`"`) {
					return badInput("%s", why)
				}
			}
		}
	}
	h.posted.Store(info.ID, true)
	return refuse(http.StatusServiceUnavailable, "unconfirmed", "the request is stored, but the process that holds the session has not taken it up yet: send it again, with the same id")
}

// yieldLetter asks a handler to close a session that it has no run in. Other holders ignore it.
const yieldLetter = `{"yield":true}`

// insist calls try, and again while an idle holder is asked to let go.
func (h *Handler) insist(ctx context.Context, id string, try func() error) error {
	err := try()
	if !errors.Is(err, journal.ErrBusy) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	for i := 0; errors.Is(err, journal.ErrBusy); i++ {
		if i%10 == 0 {
			if snap, failed := h.stored(id).Snapshot(ctx); failed != nil || running(snap) || h.opts.Store.Post(ctx, id, []byte(yieldLetter)) != nil {
				break
			}
		}
		if !pause(ctx, pollInterval) {
			break
		}
		err = try()
	}
	return err
}

// yielding is the store as one held session sees it. It answers yieldLetter.
type yielding struct {
	journal.Store
	h *Handler
	e *held
}

type yieldingLease struct {
	journal.Lease
	store yielding
}

func (y yielding) Hold(ctx context.Context, header journal.Header, mode journal.Mode) (journal.Lease, error) {
	lease, err := y.Store.Hold(ctx, header, mode)
	if err != nil || header.ID != y.e.id {
		return lease, err
	}
	return yieldingLease{lease, y}, nil
}

func (l yieldingLease) Letters(ctx context.Context, take func([]byte) error) error {
	return l.Lease.Letters(ctx, func(letter []byte) error {
		if e := l.store.e; string(letter) != yieldLetter {
			e.touch()
		} else if e.session.Load() != nil { // one that was waiting was meant for the last holder
			go l.store.h.retire(e) // closing waits for the goroutine that reads letters
		}
		return take(letter)
	})
}
