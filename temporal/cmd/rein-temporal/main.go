// Command rein-temporal runs Rein's agent on Temporal workers, and submits tasks to them.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/pflag"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/log"

	"github.com/rein/rein/batch"
	"github.com/rein/rein/internal/cli"
	"github.com/rein/rein/journal/postgres"
	"github.com/rein/rein/temporal"
)

func main() { os.Exit(cli.WorkersMain(os.Args[1:], &queue{})) }

type queue struct {
	temporal.Queue
	address string
}

func (q *queue) Flags(set *pflag.FlagSet) {
	set.StringVar(&q.address, "temporal", "", "reach Temporal at `HOST:PORT` (default: TEMPORAL_ADDRESS, else localhost:7233)")
	set.StringVar(&q.Name, "queue", "rein", "use the task queue `NAME`")
	set.DurationVar(&q.Heartbeat, "heartbeat", 30*time.Second, "move a run whose worker has been silent for `D`")
}

func (q *queue) Connect(ctx context.Context, store *postgres.Store) (func(), error) {
	if q.Heartbeat < time.Second {
		return nil, errors.New("--heartbeat must be at least 1s")
	}
	opts, err := envconfig.LoadDefaultClientOptions() // the namespace, TLS and API key, as Temporal's own command finds them
	if err != nil {
		return nil, fmt.Errorf("the settings for Temporal: %w", err)
	}
	opts.HostPort = cmp.Or(q.address, opts.HostPort, client.DefaultHostPort)
	opts.Logger = log.NewStructuredLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	if q.Client, err = client.DialContext(ctx, opts); err != nil {
		return nil, fmt.Errorf("no Temporal server answers at %s: %w: start one, or set --temporal HOST:PORT", opts.HostPort, err)
	}
	q.Store = store
	return q.Client.Close, nil
}

func (q *queue) Work(ctx context.Context, like *batch.Batch, prepare func(cli.Job) error, drain time.Duration) error {
	return q.Queue.Work(ctx, temporal.Worker{
		Agent: like.Agent, Labels: like.Labels, Sources: like.Sources, Concurrency: like.Concurrency, Drain: drain,
		Prepare: func(_ context.Context, s *temporal.Setup) error {
			return prepare(cli.Job{Input: &s.Task.Input, Options: &s.Options, Model: s.Task.Model})
		},
	})
}

func (q *queue) Submit(ctx context.Context, job cli.Job) (string, error) {
	o := job.Options
	return q.Queue.Submit(ctx, temporal.Task{Session: o.Session, Labels: o.Labels, Input: *job.Input, Model: job.Model, OutputDir: o.OutputDir})
}
