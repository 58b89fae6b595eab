package journal

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/rein/rein/journal/internal/hub"
)

// NewMemory returns a store that lasts as long as the process.
func NewMemory() Store { return &memory{sessions: map[string]*memorySession{}} }

type memory struct {
	appended, posted hub.Hub

	mu       sync.Mutex // guards the sessions' fields too
	sessions map[string]*memorySession
}

type memorySession struct {
	header           Header
	updated          time.Time
	held             bool
	entries, letters [][]byte
	blobs            map[string][]byte
}

// with calls f on a session, under the store's lock.
func (m *memory) with(id string, f func(*memorySession) error) error {
	if err := CheckID(id); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sessions[id]
	if s == nil {
		return sessionError(id, ErrNotFound)
	}
	return f(s)
}

func (m *memory) Hold(ctx context.Context, h Header, mode Mode) (Lease, error) {
	if err := cmp.Or(CheckID(h.ID), ctx.Err()); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sessions[h.ID]
	switch {
	case s == nil && mode == MustExist:
		return nil, sessionError(h.ID, ErrNotFound)
	case s == nil:
		h = h.stamped()
		s = &memorySession{header: h, updated: h.Created}
		m.sessions[h.ID] = s
	case mode == CreateOnly:
		return nil, sessionError(h.ID, ErrExists)
	case s.held:
		return nil, sessionError(h.ID, ErrBusy)
	}
	s.held = true
	return &memoryLease{hold{header: s.header, closed: make(chan struct{}), last: int64(len(s.entries))}, m}, nil
}

func (s *memorySession) info() Info {
	info := Info{Header: s.header.clone(), Updated: s.updated, Held: s.held}
	if n := len(s.entries); n > 0 {
		info.Last = Entry{int64(n), bytes.Clone(s.entries[n-1])}
	}
	return info
}

func (m *memory) Stat(_ context.Context, id string) (info Info, err error) {
	err = m.with(id, func(s *memorySession) error { info = s.info(); return nil })
	return info, err
}

func (m *memory) Read(ctx context.Context, id string, after int64) iter.Seq2[Entry, error] {
	return entries(ctx, id, nil, 0, func() pass { return m.reader(ctx, id, after) })
}

func (m *memory) Watch(ctx context.Context, id string, after int64) iter.Seq2[Entry, error] {
	return entries(ctx, id, &m.appended, 0, func() pass { return m.reader(ctx, id, after) })
}

func (m *memory) reader(ctx context.Context, id string, seq int64) pass {
	var first *memorySession
	seq = max(seq, 0)
	return func(yield func(Entry) error) error {
		var lines [][]byte
		err := m.with(id, func(s *memorySession) error {
			if first = cmp.Or(first, s); first != s {
				return sessionError(id, ErrNotFound) // deleted, and the id used again
			}
			lines = s.entries
			return nil
		})
		for ; err == nil && seq < int64(len(lines)); seq++ {
			if err = ctx.Err(); err == nil {
				err = yield(Entry{seq + 1, lines[seq]})
			}
		}
		return err
	}
}

func (m *memory) Blob(_ context.Context, id, name string) (data []byte, err error) {
	if err := CheckID(name); err != nil {
		return nil, err
	}
	err = m.with(id, func(s *memorySession) error {
		blob, ok := s.blobs[name]
		if !ok {
			return missingBlob(id, name)
		}
		data = bytes.Clone(blob)
		return nil
	})
	return data, err
}

func missingBlob(id, name string) error {
	return fmt.Errorf("blob %s of session %s is missing: %w", name, id, ErrNotFound)
}

func (m *memory) Post(_ context.Context, id string, letter []byte) error {
	defer m.posted.Wake(id)
	return m.with(id, func(s *memorySession) error {
		s.letters = append(s.letters, bytes.Clone(letter))
		return nil
	})
}

func (m *memory) headers() []Info {
	all := make([]Info, 0, len(m.sessions))
	for _, s := range m.sessions {
		all = append(all, Info{Header: s.header})
	}
	return all
}

func (m *memory) List(_ context.Context, f Filter) ([]Info, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	page, err := f.page(m.headers())
	for i := range page {
		page[i] = m.sessions[page[i].ID].info()
	}
	return page, err
}

func (m *memory) Delete(_ context.Context, id string) error {
	return m.with(id, func(*memorySession) error {
		ids := family(id, m.headers())
		for _, id := range ids {
			if m.sessions[id].held {
				return sessionError(id, ErrBusy)
			}
		}
		for _, id := range ids {
			delete(m.sessions, id)
			m.appended.Wake(id)
		}
		return nil
	})
}

type memoryLease struct {
	hold
	store *memory
}

// change calls f on the session, if the lease is still open.
func (l *memoryLease) change(f func(*memorySession)) error {
	if err := l.alive(); err != nil {
		return err
	}
	return l.store.with(l.header.ID, func(s *memorySession) error { f(s); return nil })
}

func (l *memoryLease) Append(_ context.Context, _ bool, entries ...Entry) error {
	defer l.store.appended.Wake(l.header.ID)
	return l.add(entries, func() error {
		return l.change(func(s *memorySession) {
			for _, e := range entries {
				s.entries, s.updated = append(s.entries, bytes.Clone(e.Data)), time.Now().UTC()
			}
		})
	})
}

func (l *memoryLease) PutBlob(_ context.Context, name string, data []byte) error {
	if err := CheckID(name); err != nil {
		return err
	}
	return l.change(func(s *memorySession) {
		if s.blobs == nil {
			s.blobs = map[string][]byte{}
		}
		s.blobs[name] = bytes.Clone(data)
	})
}

func (l *memoryLease) Letters(_ context.Context, take func([]byte) error) error {
	l.letters.Lock()
	defer l.letters.Unlock()
	var waiting [][]byte
	if err := l.change(func(s *memorySession) { waiting = s.letters }); err != nil {
		return err
	}
	for _, letter := range waiting {
		if err := take(letter); err != nil {
			return err
		}
		if err := l.change(func(s *memorySession) { s.letters = s.letters[min(1, len(s.letters)):] }); err != nil {
			return err
		}
	}
	return nil
}

func (l *memoryLease) Wait(ctx context.Context) error {
	wake, stop := l.store.posted.Listen(l.header.ID)
	defer stop()
	return l.wait(ctx, wake, func() (ok bool, err error) {
		err = l.change(func(s *memorySession) { ok = len(s.letters) > 0 })
		return ok, err
	})
}

func (l *memoryLease) Close() error {
	return l.close(func() error {
		return l.store.with(l.header.ID, func(s *memorySession) error { s.held = false; return nil })
	})
}
