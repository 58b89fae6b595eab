package postgres

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// Post implements [journal.Store]. If the server restarts meanwhile, the letter may arrive twice.
func (s *Store) Post(ctx context.Context, id string, letter []byte) error {
	return s.about(ctx, id, `WITH found AS (SELECT key, id FROM rein_sessions WHERE id = $1 FOR KEY SHARE),
		posted AS (INSERT INTO rein_letters (session, data) SELECT key, coalesce($2::bytea, '') FROM found)
		SELECT `+notifyPosted+` FROM found`, []any{letter}, nil)
}

func (l *lease) Letters(ctx context.Context, take func([]byte) error) error {
	l.letters.Lock()
	defer l.letters.Unlock()
	for taken := new(int64); ; {
		// One statement removes the letter that was taken and fetches the next.
		var next *int64
		var letter []byte
		err := l.fenced(ctx, `WITH held AS (SELECT key FROM rein_sessions WHERE key = $1 AND token = $2),
			gone AS (DELETE FROM rein_letters WHERE session = (TABLE held) AND number = $3)
			SELECT number, data FROM held LEFT JOIN rein_letters ON session = key AND number <> $3 ORDER BY number LIMIT 1`, []any{taken}, &next, &letter)
		if err != nil || next == nil {
			return err
		} else if err := take(letter); err != nil {
			return err
		}
		taken = next
	}
}

func (l *lease) Wait(ctx context.Context) error {
	wake, stop := l.store.topics.Listen(posted + l.header.ID)
	defer stop()
	for {
		var waiting bool
		err := l.fenced(ctx, `SELECT EXISTS (SELECT FROM rein_letters WHERE session = key) FROM rein_sessions WHERE key = $1 AND token = $2`, nil, &waiting)
		if err != nil || waiting {
			return err
		} else if err := await(ctx, l.life, wake); err != nil {
			return cmp.Or(l.alive(), err)
		}
	}
}

// Unread calls tell with each session that has these labels, letters and no
// holder: once for its newest letter. A session for which tell returns false
// is offered again within [Options.Lease]. Unread outlasts any outage, and
// returns when ctx ends or the store is closed.
func (s *Store) Unread(ctx context.Context, labels map[string]string, tell func(id string) bool) error {
	type newest struct {
		ID     string
		Letter int64
		Held   bool
	}
	wake, stop := s.topics.Listen(posted)
	defer stop()
	for told := map[int64]bool{}; ; {
		found, err := collect(ctx, s, pgx.RowToStructByPos[newest], `SELECT s.id, max(number), `+heldSQL+`
			FROM rein_letters JOIN rein_sessions s ON key = session WHERE s.labels @> $1 GROUP BY s.key`, copied(labels))
		if err == nil {
			now := make(map[int64]bool, len(found))
			for _, n := range found {
				now[n.Letter] = told[n.Letter] || !n.Held && tell(n.ID)
			}
			told = now
		} else if !errors.Is(err, errAway) {
			return err
		}
		select {
		case <-wake:
		case <-time.After(s.opts.Lease / 3): // nothing announces the death of a holder
		case <-s.life.Done():
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
