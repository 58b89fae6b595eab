package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rein/rein/journal"
)

// Both statements know their own token, since a lost answer makes them run again.
const (
	createSQL = `INSERT INTO rein_sessions AS s (id, token, holder, expires, boot, version, owner, parent, labels)
		VALUES ($1, $2, $3, now() + $4::interval, pg_postmaster_start_time(), $5, $6, $7, $8)
		ON CONFLICT (id) DO UPDATE SET expires = excluded.expires WHERE s.token = $2
		RETURNING ` + headerSQL + `, s.key, s.last`
	// A holder that is replaced loses the session's sub-agents in the same step.
	takeSQL = `WITH RECURSIVE ` + familySQL + `,
		taken AS (UPDATE rein_sessions s SET token = $2, holder = $3, expires = now() + $4::interval, boot = pg_postmaster_start_time()
			WHERE id = $1 AND version <= $5 AND (token = $2 OR NOT ` + heldSQL + `) RETURNING ` + headerSQL + `, s.key, s.last),
		evicted AS (UPDATE rein_sessions SET token = NULL WHERE EXISTS (TABLE taken) AND id = ANY (ARRAY(TABLE family)) AND id <> $1
			AND holder = (SELECT holder FROM rein_sessions WHERE id = $1 AND token <> $2))
		TABLE taken`
)

type lease struct {
	store      *Store
	header     journal.Header
	key, token int64
	life       context.Context // its cause is why the lease ended
	end        context.CancelCauseFunc
	closing    sync.Once
	letters    sync.Mutex // one reader at a time, so that no letter is taken twice

	mu     sync.Mutex
	last   int64
	failed error
}

// Hold implements [journal.Store].
func (s *Store) Hold(ctx context.Context, h journal.Header, mode journal.Mode) (journal.Lease, error) {
	if err := cmp.Or(journal.CheckID(h.ID), ctx.Err()); err != nil {
		return nil, err
	}
	l := &lease{store: s, token: rand.Int64()}
	if err := l.take(ctx, h, mode); err != nil {
		if ctx.Err() != nil { // the server may have granted what the caller no longer waits for
			brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = l.release(brief, h.ID) // or else it lapses
		}
		return nil, err
	}
	l.header.Created = l.header.Created.UTC()
	l.life, l.end = context.WithCancelCause(s.life)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases[l.token] = l
	return l, nil
}

func (l *lease) take(ctx context.Context, h journal.Header, mode journal.Mode) error {
	s := l.store
	args, into := []any{h.ID, l.token, s.holder, s.opts.Lease, journal.Version}, headerFields(&l.header, &l.key, &l.last)
	if mode != journal.MustExist {
		if err := s.row(ctx, createSQL, append(args, h.Owner, h.Parent, copied(h.Labels)), into...); !errors.Is(err, pgx.ErrNoRows) {
			return named(h.ID, err)
		} else if mode == journal.CreateOnly {
			return named(h.ID, journal.ErrExists)
		}
	}
	if err := s.row(ctx, takeSQL, args, into...); !errors.Is(err, pgx.ErrNoRows) {
		return named(h.ID, err)
	}
	_, err := s.Stat(ctx, h.ID)
	if err == nil || mode != journal.MustExist && errors.Is(err, journal.ErrNotFound) { // or a Delete had it just then
		return named(h.ID, journal.ErrBusy)
	}
	return err
}

func (l *lease) Header() journal.Header {
	h := l.header
	h.Labels = maps.Clone(h.Labels)
	return h
}

func (l *lease) lose(why any) {
	l.end(named(l.header.ID, fmt.Errorf("%w: %v", journal.ErrLost, why)))
}

// alive returns why the lease has ended, or nil.
func (l *lease) alive() error {
	err := context.Cause(l.life)
	if errors.Is(err, errClosed) {
		return named(l.header.ID, fmt.Errorf("%w: %w", journal.ErrLost, err))
	}
	return err
}

const replaced = "it lapsed, and another holder has taken over"

// fenced runs a statement that gives a row only while session $1 has the token $2.
func (l *lease) fenced(ctx context.Context, sql string, args []any, into ...any) error {
	if err := l.alive(); err != nil {
		return err
	}
	err := l.store.row(ctx, sql, append([]any{l.key, l.token}, args...), into...)
	if errors.Is(err, pgx.ErrNoRows) {
		l.lose(replaced)
		return l.alive()
	}
	return named(l.header.ID, err)
}

// appendSQL adds the entries $5 after number $3, renews the lease, and is harmless to repeat.
const appendSQL = `WITH held AS (
		UPDATE rein_sessions SET last = $4, expires = now() + $6::interval, updated = CASE WHEN last = $4 THEN updated ELSE now() END
		WHERE key = $1 AND token = $2 AND last IN ($3, $4) RETURNING id, watched),
	added AS (INSERT INTO rein_entries SELECT $1, $3 + n, data FROM held, unnest($5::bytea[]) WITH ORDINALITY AS e(data, n) ON CONFLICT DO NOTHING)
	SELECT CASE WHEN watched THEN ` + notifyAppended + ` END FROM held`

func (l *lease) Append(ctx context.Context, _ bool, entries ...journal.Entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := cmp.Or(l.alive(), l.failed); err != nil {
		return err
	}
	l.failed = named(l.header.ID, journal.CheckEntries(l.last, entries))
	data := make([][]byte, len(entries))
	for i, e := range entries {
		data[i] = e.Data
	}
	// The caller acts on success at once, so an answer that lay unread while this
	// process was frozen is not good enough: the server is asked again.
	term := l.store.opts.Lease
	for round := 0; l.failed == nil; round++ {
		began, next := time.Now(), l.last+int64(len(data))
		l.failed = l.fenced(ctx, appendSQL, []any{l.last, next, data, term}, nil)
		l.last, data = next, nil
		// Only the wall clock runs while a machine sleeps.
		if took := max(time.Since(began), time.Since(began.Round(0))); took < term/2 {
			break
		} else if round == 10 {
			l.lose(fmt.Sprintf("the server takes %v to answer, which is too long for a lease of %v", took, term))
			l.failed = l.alive()
		}
	}
	return l.failed
}

func (l *lease) PutBlob(ctx context.Context, name string, data []byte) error {
	if err := journal.CheckID(name); err != nil {
		return err
	}
	return l.fenced(ctx, `INSERT INTO rein_blobs SELECT key, $3, coalesce($4::bytea, '') FROM rein_sessions WHERE key = $1 AND token = $2 FOR SHARE
		ON CONFLICT (session, name) DO UPDATE SET data = excluded.data RETURNING true`, []any{name, data}, nil)
}

func (l *lease) Close() (err error) {
	l.closing.Do(func() {
		held := l.alive() == nil
		l.lose("it was closed")
		l.store.mu.Lock()
		delete(l.store.leases, l.token)
		l.store.mu.Unlock()
		if held {
			err = named(l.header.ID, l.release(context.Background(), l.header.ID))
		}
	})
	return err
}

// release announces any letters that are left, which now have nobody to take them.
func (l *lease) release(ctx context.Context, id string) error {
	return l.store.row(ctx, `WITH freed AS (UPDATE rein_sessions SET token = NULL WHERE id = $1 AND token = $2
		RETURNING CASE WHEN EXISTS (SELECT FROM rein_letters WHERE session = key) THEN `+notifyPosted+` END) SELECT`, []any{id, l.token})
}
