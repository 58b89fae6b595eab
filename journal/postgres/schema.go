package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rein/rein/journal"
)

// migrations are applied in order, each once. A released one never changes.
var migrations = [...]string{`
	CREATE TABLE rein_sessions (
		key     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		id      text NOT NULL UNIQUE,
		version integer NOT NULL,
		owner   text NOT NULL,
		parent  text NOT NULL,
		labels  jsonb NOT NULL,
		created timestamptz NOT NULL DEFAULT now(),
		-- No column below is indexed, so that an append rewrites no index.
		updated timestamptz NOT NULL DEFAULT now(),
		last    bigint NOT NULL DEFAULT 0,
		watched boolean NOT NULL DEFAULT false,
		token   bigint,      -- names the lease, if there is one
		holder  bigint,      -- the advisory lock of the lease's store
		boot    timestamptz, -- the start of the server that granted that lock
		expires timestamptz
	) WITH (fillfactor = 70);
	CREATE INDEX ON rein_sessions (parent, key);
	CREATE INDEX ON rein_sessions (owner, key);
	CREATE INDEX ON rein_sessions USING gin (labels jsonb_path_ops);
	CREATE TABLE rein_entries (
		session bigint REFERENCES rein_sessions ON DELETE CASCADE,
		seq     bigint,
		data    bytea NOT NULL,
		PRIMARY KEY (session, seq)
	);
	CREATE TABLE rein_blobs (
		session bigint REFERENCES rein_sessions ON DELETE CASCADE,
		name    text,
		data    bytea NOT NULL,
		PRIMARY KEY (session, name)
	);
	CREATE TABLE rein_letters (
		session bigint REFERENCES rein_sessions ON DELETE CASCADE,
		number  bigint GENERATED ALWAYS AS IDENTITY,
		data    bytea NOT NULL,
		PRIMARY KEY (session, number)
	)`,
}

const versionSQL = `SELECT coalesce(max(version), 0) FROM rein_migrations`

// migrate needs the right to make tables only when there is something to do.
func migrate(ctx context.Context, pool *pgxpool.Pool) error {
	const undefinedTable = "42P01"
	var version int
	err := pool.QueryRow(ctx, versionSQL).Scan(&version)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); err != nil && (!ok || refusal.Code != undefinedTable) {
		return err
	}
	if version > len(migrations) {
		return fmt.Errorf("%w (the tables are at version %d, and this one knows %d): upgrade Rein", journal.ErrVersion, version, len(migrations))
	} else if version == len(migrations) {
		return nil
	}
	err = pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// Replicas start together, so they take turns, and one that freezes loses its turn.
		_, err := tx.Exec(ctx, `
			SET LOCAL idle_in_transaction_session_timeout = '20s';
			SELECT pg_advisory_xact_lock(hashtext('rein_migrations'));
			CREATE TABLE IF NOT EXISTS rein_migrations (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())`)
		if err == nil {
			err = tx.QueryRow(ctx, versionSQL).Scan(&version)
		}
		for ; err == nil && version < len(migrations); version++ {
			_, err = tx.Exec(ctx, fmt.Sprintf("%s; INSERT INTO rein_migrations VALUES (%d)", migrations[version], version+1))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the tables could not be made or upgraded: %w", err)
	}
	return nil
}
