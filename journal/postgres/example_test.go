package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rein/rein"
	"github.com/rein/rein/journal/postgres"
)

// This steers a session that another machine is running.
func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()
	store, err := postgres.New(ctx, pool, nil)
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()
	if _, err := (rein.Stored{Store: store, ID: "trip"}).Send(ctx, rein.Input{Text: "We have no car."}); err != nil {
		log.Print(err)
	}
}
