package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"github.com/rein/rein/journal"
)

const (
	// heldSQL says whether session s has a live holder. A restart drops every
	// advisory lock, so then a holder has until its lease ends to come back.
	heldSQL = `(s.token IS NOT NULL AND s.expires > now() AND (s.boot <> pg_postmaster_start_time() OR
		s.holder IN (SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory')))`
	// familySQL is session $1 and its descendants.
	familySQL = `family(id) AS (SELECT $1::text UNION SELECT c.id FROM rein_sessions c JOIN family ON c.parent = family.id)`
	headerSQL = `s.id, s.version, s.created, s.owner, s.parent, s.labels`
	infoSQL   = `SELECT ` + headerSQL + `, s.updated, s.last, (SELECT data FROM rein_entries WHERE session = s.key AND seq = s.last), ` + heldSQL + ` FROM rein_sessions s `
)

// named says which session an error is about. No row means no session.
func named(id string, err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		err = journal.ErrNotFound
	} else if err == nil {
		return nil
	}
	return fmt.Errorf("session %s: %w", id, err)
}

// about runs a statement that gives one row about session $1.
func (s *Store) about(ctx context.Context, id, sql string, args []any, into ...any) error {
	if err := journal.CheckID(id); err != nil {
		return err
	}
	return named(id, s.row(ctx, sql, append([]any{id}, args...), into...))
}

func checkVersion(id string, version int) error {
	if version > journal.Version {
		return named(id, fmt.Errorf("%w (format %d, and this one reads up to %d): upgrade Rein", journal.ErrVersion, version, journal.Version))
	}
	return nil
}

func headerFields(h *journal.Header, more ...any) []any {
	return append([]any{&h.ID, &h.Version, &h.Created, &h.Owner, &h.Parent, &h.Labels}, more...)
}

// copied never gives nil, which would be stored as null.
func copied(labels map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, labels)
	return all
}

func scanInfo(row pgx.CollectableRow) (info journal.Info, err error) {
	err = row.Scan(headerFields(&info.Header, &info.Updated, &info.Last.Seq, &info.Last.Data, &info.Held)...)
	info.Created, info.Updated, info.Err = info.Created.UTC(), info.Updated.UTC(), checkVersion(info.ID, info.Version)
	return info, err
}

// Stat implements [journal.Store].
func (s *Store) Stat(ctx context.Context, id string) (journal.Info, error) {
	if err := journal.CheckID(id); err != nil {
		return journal.Info{}, err
	}
	found, err := collect(ctx, s, scanInfo, infoSQL+`WHERE s.id = $1`, id)
	if err != nil || len(found) == 0 {
		return journal.Info{}, named(id, cmp.Or(err, journal.ErrNotFound))
	}
	return found[0], found[0].Err
}

// List implements [journal.Store].
func (s *Store) List(ctx context.Context, f journal.Filter) ([]journal.Info, error) {
	var before *int64
	if f.After != "" {
		if err := s.about(ctx, f.After, `SELECT key FROM rein_sessions WHERE id = $1`, nil, &before); err != nil {
			return nil, err
		}
	}
	return collect(ctx, s, scanInfo, infoSQL+`WHERE s.parent = $1 AND ($2 = '' OR s.owner = $2) AND s.labels @> $3 AND ($4::bigint IS NULL OR s.key < $4)
		ORDER BY s.key DESC LIMIT nullif($5::bigint, 0)`, f.Parent, f.Owner, copied(f.Labels), before, max(f.Limit, 0))
}

// Delete implements [journal.Store].
func (s *Store) Delete(ctx context.Context, id string) error {
	var busy *string
	err := s.about(ctx, id, `WITH RECURSIVE `+familySQL+`,
		locked AS (SELECT key, id, `+heldSQL+` AS held FROM rein_sessions s
			WHERE id IN (TABLE family) AND EXISTS (SELECT FROM rein_sessions WHERE id = $1) ORDER BY key FOR UPDATE),
		gone AS (DELETE FROM rein_sessions WHERE key IN (SELECT key FROM locked) AND NOT EXISTS (SELECT FROM locked WHERE held)
			RETURNING `+notifyAppended+`)
		SELECT min(id) FILTER (WHERE held) FROM locked HAVING count(*) > 0`, nil, &busy)
	if err == nil && busy != nil {
		return named(*busy, journal.ErrBusy)
	}
	return err
}

// Blob implements [journal.Store].
func (s *Store) Blob(ctx context.Context, id, name string) (data []byte, err error) {
	if err := journal.CheckID(name); err != nil {
		return nil, err
	}
	err = s.about(ctx, id, `SELECT data FROM rein_blobs JOIN rein_sessions ON key = session WHERE id = $1 AND name = $2`, []any{name}, &data)
	if err != nil {
		return nil, fmt.Errorf("blob %s of %w", name, err)
	}
	return data, nil
}
