// Package pgtest starts a real PostgreSQL server for a test, on loopback and in a
// folder of its own. It needs initdb and pg_ctl on PATH.
package pgtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/rein/rein/internal/testenv"
)

// Password is that of the user in a server's URL.
const Password = "open-sesame"

// A Server runs until its test ends.
type Server struct {
	// URL leads to an empty database.
	URL string

	t       testing.TB
	dir     string
	schemas atomic.Int64
}

// Start makes a database and starts its server.
func Start(t testing.TB) *Server {
	t.Helper()
	testenv.Program(t, "initdb")
	dir, err := os.MkdirTemp("", "pgtest") // the server's user can't enter t.TempDir
	must(t, err)
	s, address := &Server{t: t, dir: dir}, FreeAddress(t)
	t.Cleanup(func() {
		_ = s.command("pg_ctl", "stop", "-m", "immediate").Run() // the test may have left it stopped
		_ = os.RemoveAll(dir)
	})
	must(t, os.WriteFile(filepath.Join(dir, "password"), []byte(Password), 0o600))
	if os.Getuid() == 0 {
		must(t, exec.Command("chown", "-R", "postgres", dir).Run())
	}
	s.run("initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", "rein", "-A", "scram-sha-256", "--pwfile", "password")
	host, port, _ := net.SplitHostPort(address)
	settings := fmt.Sprintf("listen_addresses = '%s'\nport = %s\nunix_socket_directories = ''\n", host, port)
	must(t, os.WriteFile(filepath.Join(dir, "data", "postgresql.auto.conf"), []byte(settings), 0o600))
	s.URL = fmt.Sprintf("postgres://rein:%s@%s/postgres?sslmode=disable", Password, address)
	s.Resume()
	return s
}

// FreeAddress returns a loopback address that nothing listens on. Its port is below those
// that the system hands out, so no connection takes it while a server starts or restarts.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for tries := 0; ; tries++ {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 10_000+rand.N(22_000)))
		if err == nil || tries == 100 {
			must(t, err)
			defer listener.Close()
			return listener.Addr().String()
		}
	}
}

// Schema returns the URL of a new, empty schema, so that tests can share a server.
func (s *Server) Schema(t testing.TB) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), s.URL)
	must(t, err)
	defer conn.Close(context.Background())
	name := fmt.Sprint("test", s.schemas.Add(1))
	_, err = conn.Exec(t.Context(), "CREATE SCHEMA "+name)
	must(t, err)
	return s.URL + "&search_path=" + name
}

// Crash stops the server with no checkpoint, so that it must recover from its log.
func (s *Server) Crash() { s.t.Helper(); s.run("pg_ctl", "stop", "-m", "immediate") }

// Resume starts the server again, and waits until it answers.
func (s *Server) Resume() { s.t.Helper(); s.run("pg_ctl", "start", "-l", "log") }

func (s *Server) command(args ...string) *exec.Cmd {
	if os.Getuid() == 0 { // PostgreSQL refuses to run as root
		args = append([]string{"runuser", "-u", "postgres", "--"}, args...)
	}
	cmd := exec.Command(args[0], append(args[1:], "-D", filepath.Join(s.dir, "data"))...)
	cmd.Dir = s.dir
	return cmd
}

func (s *Server) run(args ...string) {
	s.t.Helper()
	if out, err := s.command(args...).CombinedOutput(); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		s.t.Fatalf("%s: %v\n%s%s", args[0], err, out, log)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
