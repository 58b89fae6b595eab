package postgres

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// A notification is a topic: one of these, and then a session's id.
const (
	appended = "appended "
	posted   = "posted "

	notifyAppended = `pg_notify('rein', '` + appended + `' || id)`
	notifyPosted   = `pg_notify('rein', '` + posted + `' || id)`
)

// connect opens the store's own connection, which listens and shows the store to
// be alive. The lock is shared, since the server may not know that the last connection is dead.
func (s *Store) connect(ctx context.Context) (*pgx.Conn, error) {
	pooled, err := s.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	conn := pooled.Hijack()
	_, err = conn.Exec(ctx, fmt.Sprintf(`LISTEN rein; SELECT pg_advisory_lock_shared(%d)`, s.holder))
	if err == nil {
		err = s.renew(ctx, conn)
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed in any case
}

// keep serves the store's own connection, and replaces it when it breaks.
func (s *Store) keep(conn *pgx.Conn) {
	defer close(s.ended)
	for {
		if conn != nil {
			s.serve(conn)
			hangUp(conn)
		} else {
			_ = await(s.life, s.life, time.After(time.Second))
		}
		if conn = nil; s.life.Err() != nil {
			return
		}
		if err := s.try(s.life, func(ctx context.Context) (err error) { conn, err = s.connect(ctx); return err }); err != nil {
			for _, l := range s.held() {
				l.lose(err)
			}
		}
		s.topics.WakeAll() // what was announced meanwhile is gone
	}
}

// serve passes on notifications and renews the leases, until the connection fails.
func (s *Store) serve(conn *pgx.Conn) {
	for s.relay(conn) && s.renew(s.life, conn) == nil {
		continue
	}
}

// relay passes on notifications for a third of a lease, and reports whether the connection lasted.
func (s *Store) relay(conn *pgx.Conn) bool {
	ctx, cancel := context.WithTimeout(s.life, s.opts.Lease/3)
	defer cancel()
	for ctx.Err() == nil {
		n, err := conn.WaitForNotification(ctx)
		if n != nil {
			kind, _, _ := strings.Cut(n.Payload, " ")
			s.topics.Wake(n.Payload)
			s.topics.Wake(kind + " ")
		} else if err != nil {
			break
		}
	}
	return ctx.Err() != nil
}

func (s *Store) held() []*lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.leases)), func(l *lease) bool { return l.life.Err() != nil })
}

// renew extends all leases in one statement, and ends those that were replaced. It
// waits for no row: one that is locked is being appended to, which renews it too.
func (s *Store) renew(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, max(s.opts.Lease/3, 5*time.Second))
	defer cancel()
	leases := s.held()
	keys, tokens := make([]int64, len(leases)), make([]int64, len(leases))
	for i, l := range leases {
		keys[i], tokens[i] = l.key, l.token
	}
	var lost []int
	err := conn.QueryRow(ctx, `WITH ours AS (SELECT * FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY AS o(key, token, n)),
		renewed AS (UPDATE rein_sessions SET expires = now() + $3::interval, boot = pg_postmaster_start_time()
			WHERE key IN (SELECT key FROM rein_sessions s JOIN ours USING (key, token) FOR NO KEY UPDATE OF s SKIP LOCKED))
		SELECT ARRAY(SELECT n - 1 FROM ours WHERE NOT EXISTS (SELECT FROM rein_sessions s WHERE (s.key, s.token) = (ours.key, ours.token)))`,
		keys, tokens, s.opts.Lease).Scan(&lost)
	for _, i := range lost {
		leases[i].lose(replaced)
	}
	return err
}

// await waits for a value, or says why the caller or what it relies on has ended.
func await[T any](ctx, life context.Context, c <-chan T) error {
	select {
	case <-c:
	case <-ctx.Done():
	case <-life.Done():
	}
	return cmp.Or(ctx.Err(), context.Cause(life))
}
