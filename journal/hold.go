package journal

import (
	"context"
	"fmt"
	"sync"
)

// hold is the part of a lease that doesn't depend on where the data lives.
type hold struct {
	header  Header
	closed  chan struct{}
	letters sync.Mutex // one reader at a time, so that no letter is taken twice

	mu     sync.Mutex
	last   int64
	failed error
}

func (h *hold) Header() Header { return h.header.clone() }

func (h *hold) alive() error {
	select {
	case <-h.closed:
		return fmt.Errorf("session %s: %w: it was closed", h.header.ID, ErrLost)
	default:
		return nil
	}
}

// add checks entries and calls write. Its first failure is final, since what a
// failed write left behind is unknown.
func (h *hold) add(entries []Entry, write func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.alive(); err != nil {
		return err
	}
	if h.failed == nil {
		h.failed = CheckEntries(h.last, entries)
	}
	if h.failed == nil {
		h.failed = write()
	}
	if h.failed != nil {
		return sessionError(h.header.ID, h.failed)
	}
	h.last += int64(len(entries))
	return nil
}

// wait returns once waiting reports a letter. It looks again at every wake-up.
func (h *hold) wait(ctx context.Context, wake <-chan struct{}, waiting func() (bool, error)) error {
	for {
		if err := h.alive(); err != nil {
			return err
		}
		if ok, err := waiting(); ok || err != nil {
			return err
		}
		select {
		case <-wake:
		case <-h.closed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (h *hold) close(release func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.alive() != nil {
		return nil
	}
	close(h.closed)
	return release()
}
