package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/rein/rein/journal"
)

// pageSQL gives at most 512 entries, and stops after 4 MB. Reading by the page
// keeps no connection from the pool while a slow reader works.
const pageSQL = `SELECT key, version, last, ARRAY(
		SELECT data FROM (
			SELECT seq, data, sum(octet_length(data)) OVER (ORDER BY seq) - octet_length(data) AS before
			FROM rein_entries WHERE session = key AND seq > $2 ORDER BY seq LIMIT 512
		) page WHERE before < 4 << 20 ORDER BY seq)
	FROM rein_sessions WHERE id = $1`

// A reader is a place in one journal.
type reader struct {
	store    *Store
	id       string
	key, seq int64
	yield    func(journal.Entry, error) bool
}

var errBreak = errors.New("the reader stopped")

// Read implements [journal.Store].
func (s *Store) Read(ctx context.Context, id string, after int64) iter.Seq2[journal.Entry, error] {
	return s.entries(id, after, func(r *reader) error { return r.catchUp(ctx) })
}

// Watch implements [journal.Store]. It goes on across a restart of the server.
func (s *Store) Watch(ctx context.Context, id string, after int64) iter.Seq2[journal.Entry, error] {
	return s.entries(id, after, func(r *reader) error {
		wake, stop := s.topics.Listen(appended + id)
		defer stop()
		// NOTIFY makes all commits take turns, so only sessions that have been watched send it.
		err := s.about(ctx, id, `WITH marked AS (UPDATE rein_sessions SET watched = true WHERE id = $1 AND NOT watched) SELECT`, nil)
		for err == nil {
			if err = r.catchUp(ctx); err == nil {
				err = await(ctx, s.life, wake)
			}
		}
		return err
	})
}

func (s *Store) entries(id string, after int64, read func(*reader) error) iter.Seq2[journal.Entry, error] {
	return func(yield func(journal.Entry, error) bool) {
		if err := read(&reader{store: s, id: id, seq: max(after, 0), yield: yield}); err != nil && !errors.Is(err, errBreak) {
			yield(journal.Entry{}, err)
		}
	}
}

// catchUp yields the entries up to the present end.
func (r *reader) catchUp(ctx context.Context) error {
	for end := int64(-1); end < 0 || r.seq < end; {
		var key, last int64
		var version int
		var page [][]byte
		if err := r.store.about(ctx, r.id, pageSQL, []any{r.seq}, &key, &version, &last, &page); err != nil {
			return err
		} else if err := checkVersion(r.id, version); err != nil {
			return err
		}
		if r.key = cmp.Or(r.key, key); r.key != key {
			return named(r.id, journal.ErrNotFound) // deleted, and the id used again
		}
		if end < 0 {
			end = last
		}
		if len(page) == 0 && r.seq < end {
			page = [][]byte{nil} // a missing entry fails the check below
		}
		for _, data := range page {
			entry := journal.Entry{Seq: r.seq + 1, Data: data}
			if journal.CheckEntries(r.seq, []journal.Entry{entry}) != nil {
				return named(r.id, fmt.Errorf("%w: entry %d in rein_entries is missing or was changed; restore it from a backup", journal.ErrDamaged, entry.Seq))
			}
			if r.seq++; !r.yield(entry, nil) {
				return errBreak
			}
		}
	}
	return nil
}
