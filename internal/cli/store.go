package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/journal/postgres"
)

// store returns where the sessions are.
func (a *app) store(ctx context.Context) (journal.Store, error) {
	if a.storeURL == "" {
		return journal.NewDir(filepath.Join(a.home, "sessions")), nil
	} else if a.database != nil {
		return a.database, nil
	}
	config, opts, err := parseStore(a.storeURL)
	if err != nil {
		return nil, fmt.Errorf("--store or REIN_STORE: %w", err)
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	a.atExit(pool.Close)
	store, err := postgres.New(ctx, pool, opts)
	if err != nil {
		return nil, &rein.Error{Kind: "store", Origin: rein.OriginStore, Message: "the PostgreSQL store: " + err.Error()}
	}
	a.atExit(store.Close)
	a.database = store
	return store, nil
}

// parseStore quotes nothing of the URL, since any part of a wrong one may be the password.
func parseStore(url string) (*pgxpool.Config, *postgres.Options, error) {
	bad := errors.New("it must be a URL such as postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=require, " +
		"with valid settings, and with any @ / ? # % or space in a value written as %40 %2F %3F %23 %25 %20")
	// With a stray @, the rest of a password would be taken for the host, which errors do name.
	parts := regexp.MustCompile(`^(?i:postgres|postgresql)(://(?:[^@/?#]*@)?[^@#]*)$`).FindStringSubmatch(url)
	if parts == nil {
		return nil, nil, bad
	}
	config, err := pgxpool.ParseConfig("postgres" + parts[1])
	if err != nil {
		return nil, nil, bad
	}
	opts, params := &postgres.Options{}, config.ConnConfig.RuntimeParams
	for name, field := range map[string]*time.Duration{"rein_lease": &opts.Lease, "rein_patience": &opts.Patience} {
		if value, ok := params[name]; ok {
			if *field, err = time.ParseDuration(value); err != nil || *field < time.Second {
				return nil, nil, fmt.Errorf("%s must be a time of at least 1s, such as 45s", name)
			}
			delete(params, name)
		}
	}
	params["application_name"] = cmp.Or(params["application_name"], "rein")
	return config, opts, nil
}
