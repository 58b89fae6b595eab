package temporal_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.temporal.io/sdk/client"

	"github.com/rein/rein"
	"github.com/rein/rein/journal/postgres"
	"github.com/rein/rein/llm/anthropic"
	"github.com/rein/rein/temporal"
)

func ExampleQueue() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Panic(err)
	}
	queue := &temporal.Queue{}
	if queue.Store, err = postgres.New(ctx, pool, nil); err != nil {
		log.Panic(err)
	}
	if queue.Client, err = client.Dial(client.Options{}); err != nil {
		log.Panic(err)
	}

	// Workers are usually processes of their own, on many machines.
	agent := &rein.Agent{Model: anthropic.New("claude-sonnet-5-5", nil)}
	go func() { log.Print(queue.Work(ctx, temporal.Worker{Agent: agent})) }()

	id, err := queue.Submit(ctx, temporal.Task{Input: rein.Input{Text: "Plan three days in Oslo."}})
	if err != nil {
		log.Panic(err)
	}
	res, err := queue.Wait(ctx, id)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(res.Text)
}
