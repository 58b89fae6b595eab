// Package cluster starts real PostgreSQL and Temporal servers for a test, on loopback.
package cluster

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"

	"github.com/rein/rein/internal/pgtest"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/journal/postgres"
)

// A Cluster lasts until its test ends.
type Cluster struct {
	Postgres *pgtest.Server
	Store    *postgres.Store
	Address  string
	Client   client.Client
}

// Start returns once both servers answer.
func Start(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{Postgres: pgtest.Start(t), Address: pgtest.FreeAddress(t)}
	host, port, _ := net.SplitHostPort(c.Address)
	server := exec.CommandContext(t.Context(), testenv.Program(t, "temporal"), "server", "start-dev", "--headless", "--ip", host, "--port", port,
		"--log-level", "never", "--dynamic-config-value", "frontend.enableServerVersionCheck=false")
	server.Env = []string{"TEMPORAL_VERSION_CHECK_DISABLED=1", "HOME=" + t.TempDir(), "TMPDIR=" + os.TempDir()}
	Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })

	pool, err := pgxpool.New(context.Background(), c.Postgres.URL)
	Must(t, err)
	t.Cleanup(pool.Close)
	c.Store, err = postgres.New(t.Context(), pool, nil)
	Must(t, err)
	t.Cleanup(c.Store.Close)

	Eventually(t, "Temporal answers", func() bool {
		c.Client, err = client.Dial(client.Options{HostPort: c.Address, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
		return err == nil
	})
	t.Cleanup(c.Client.Close)
	Eventually(t, "Temporal has its namespace", func() bool {
		_, err := c.Client.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{})
		return err == nil
	})
	return c
}

// Must ends a test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits, for up to 90 seconds, until something holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Equal fails a test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
