//go:build unix

package postgres_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/pgtest"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/journal/postgres"
)

// TestHolderProcess is the process that the tests below kill or freeze.
func TestHolderProcess(t *testing.T) {
	term, err := time.ParseDuration(os.Getenv("HOLDER_LEASE"))
	if err != nil {
		t.Skip("it runs only as a child")
	}
	agent := stepper(3, func(ctx context.Context, n int) { fmt.Println("step", n); <-ctx.Done() })
	_, err = agent.Run(t.Context(), "Go", &rein.Options{Store: open(t, os.Getenv("HOLDER_URL"), &postgres.Options{Lease: term}), Session: "a"})
	fmt.Println("lost", errors.Is(err, journal.ErrLost))
}

func TestAnotherProcessTakesOver(t *testing.T) {
	server := pgtest.Start(t)
	for name, c := range map[string]struct {
		signal      syscall.Signal
		lease, last string
	}{"FromAKilledHolderAtOnce": {syscall.SIGKILL, "1h", ""}, "FromAFrozenHolderAfterItsLease": {syscall.SIGSTOP, "3s", "lost true"}} {
		t.Run(name, func(t *testing.T) {
			url := server.Schema(t)
			opts := &rein.Options{Store: open(t, url, nil), Session: "a"}
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=TestHolderProcess")
			cmd.Env = append(os.Environ(), "HOLDER_URL="+url, "HOLDER_LEASE="+c.lease)
			stdout, _ := cmd.StdoutPipe()
			is(t, cmd.Start(), nil)
			t.Cleanup(func() { _ = cmd.Wait() })
			lines := bufio.NewScanner(stdout)
			next := func() string { lines.Scan(); return lines.Text() }
			equal(t, "the child's line", next(), "step 0")

			var steps []int
			agent := stepper(3, func(_ context.Context, n int) { steps = append(steps, n) })
			if c.lease == "1h" { // a short one may lapse on a slow machine
				is(t, failure(agent.Run(t.Context(), "", opts)), journal.ErrBusy)
			}
			is(t, cmd.Process.Signal(c.signal), nil)
			eventually(t, "the run completes here", func() bool { return failure(agent.Run(t.Context(), "", opts)) == nil })
			equal(t, "the steps taken here", fmt.Sprint(steps), "[1 2]")

			before, _ := count(t.Context(), opts.Store, "a")
			_ = cmd.Process.Signal(syscall.SIGCONT) // the killed one is gone
			equal(t, "the child's line", next(), c.last)
			after, err := count(t.Context(), opts.Store, "a")
			is(t, err, nil)
			equal(t, "entries", after, before)
		})
	}
}

// A faultyConn calls read after each read from the server, and can spoil it.
type faultyConn struct {
	net.Conn
	read *atomic.Pointer[func() error]
}

func (c faultyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if hook := c.read.Load(); hook != nil {
		if spoilt := (*hook)(); spoilt != nil {
			return 0, spoilt
		}
	}
	return n, err
}

func TestAnAnswerThatIsLostOrLate(t *testing.T) {
	url, ctx := pgtest.Start(t).URL, t.Context()
	other := open(t, url, nil)
	config, err := pgxpool.ParseConfig(url)
	is(t, err, nil)
	var read atomic.Pointer[func() error]
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return faultyConn{conn, &read}, err
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	is(t, err, nil)
	defer pool.Close()
	ours, err := postgres.New(ctx, pool, &postgres.Options{Lease: 2 * time.Second})
	is(t, err, nil)
	defer ours.Close()
	stored := func(n int) bool { got, _ := count(ctx, other, "a"); return got == n }

	// The server commits, and then the connection breaks: repeating the write does no harm.
	loseOnce := func(committed func() bool) {
		read.Store(new(func() error {
			if committed() && read.Swap(nil) != nil {
				return &net.OpError{Op: "read", Err: syscall.ECONNRESET}
			}
			return nil
		}))
	}
	loseOnce(func() bool { return failure(other.Stat(ctx, "a")) == nil })
	lease, err := ours.Hold(ctx, journal.Header{ID: "a"}, journal.CreateOnly)
	is(t, err, nil)
	loseOnce(func() bool { return stored(2) })
	is(t, lease.Append(ctx, true, entry(1), entry(2)), nil)
	equal(t, "an answer was lost", read.Load() == nil, true)

	// The server commits, and the holder freezes before it reads that: it must not act on it.
	child, thawed, appended := hold(t, ours, journal.Header{ID: "child", Parent: "a"}), make(chan struct{}), make(chan error, 1)
	is(t, failure(connect(t, url).Exec(ctx, `UPDATE rein_sessions SET expires = 'infinity' WHERE id = 'child'`)), nil)
	read.Store(new(func() error {
		if stored(3) {
			<-thawed
		}
		return nil
	}))
	go func() { appended <- lease.Append(ctx, true, entry(3)) }()
	eventually(t, "the lease lapses", func() bool { return failure(other.Hold(ctx, journal.Header{ID: "a"}, journal.MustExist)) == nil })
	close(thawed)
	is(t, <-appended, journal.ErrLost)
	is(t, child.Append(ctx, true, entry(1)), journal.ErrLost)
	is(t, child.PutBlob(ctx, "b", nil), journal.ErrLost)
}
