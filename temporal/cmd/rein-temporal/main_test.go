//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/batch"
	"github.com/rein/rein/internal/cli"
	"github.com/rein/rein/internal/pgtest"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/temporal"
	"github.com/rein/rein/temporal/internal/cluster"
)

// The test binary stands in for both commands, so every worker is a real process.
func TestMain(m *testing.M) {
	switch os.Getenv("REIN_TEST_MAIN") {
	case "rein":
		os.Exit(cli.Main(os.Args[1:]))
	case "rein-temporal":
		main()
	}
	os.Exit(m.Run())
}

// A site is the servers, a fake provider, and a folder that all its processes share.
type site struct {
	testing.TB
	*cluster.Cluster
	queue  *temporal.Queue
	shared string
	env    []string
}

func newSite(t testing.TB, c *cluster.Cluster, model llm.Model) *site {
	s := &site{TB: t, Cluster: c, shared: t.TempDir(), queue: &temporal.Queue{Client: c.Client, Store: c.Store, Name: t.Name()}}
	s.env = []string{
		"GORACE=atexit_sleep_ms=0", "PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "REIN_HOME=" + filepath.Join(s.shared, "rein"), "TEMPORAL_ADDRESS=" + c.Address,
		"REIN_STORE=" + c.Postgres.URL, "REIN_MODEL=compatible/test",
	}
	if model != nil {
		s.env = append(s.env, "REIN_BASE_URL="+llmtest.NewServer(t, model).URL)
	}
	return s
}

func (s *site) command(program string, args ...string) *exec.Cmd {
	if program == "rein-temporal" {
		args = append([]string{"--queue", s.queue.Name}, args...)
	}
	self, _ := os.Executable()
	cmd := exec.CommandContext(s.Context(), self, args...)
	cmd.Dir, cmd.Env = s.shared, append(slices.Clip(s.env), "REIN_TEST_MAIN="+program)
	return cmd
}

// run runs a command, which must exit with this status and print these texts.
func (s *site) run(cmd *exec.Cmd, status int, wants ...string) {
	s.Helper()
	out, err := cmd.CombinedOutput()
	if missing := func(want string) bool { return !bytes.Contains(out, []byte(want)) }; cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(wants, missing) || !missing(pgtest.Password) {
		s.Fatalf("%q: %v, want status %d and %q:\n%s", cmd.Args[1:], err, status, wants, out)
	}
}

func (s *site) worker(args ...string) *exec.Cmd {
	s.Helper()
	log, err := os.Create(filepath.Join(s.TempDir(), "log"))
	cluster.Must(s, err)
	defer log.Close()
	cmd := s.command("rein-temporal", append([]string{"worker", "--allow", "shell"}, args...)...)
	cmd.Stderr = log
	cluster.Must(s, cmd.Start())
	s.Cleanup(func() {
		if _ = cmd.Wait(); s.Failed() {
			s.Logf("worker %d:\n%s", cmd.Process.Pid, read(log.Name()))
		}
	})
	cluster.Eventually(s, "the worker starts", func() bool { return strings.Contains(read(log.Name()), "Working with") })
	return cmd
}

func (s *site) submit(text string) string {
	s.Helper()
	id, err := s.queue.Submit(s.Context(), temporal.Task{Input: rein.Input{Text: text}})
	cluster.Must(s, err)
	return id
}

func read(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...))
	return string(data)
}

func replies(req *llm.Request) int {
	return len(slices.DeleteFunc(slices.Clone(req.Messages), func(m llm.Message) bool { return m.Role != llm.Assistant }))
}

// script plays the same turns in every session.
func script(turns ...llmtest.Turn) *llmtest.Model {
	return llmtest.Func(func(req *llm.Request) llmtest.Turn { return turns[min(replies(req), len(turns)-1)] })
}

func shell(command string) llmtest.Turn {
	return llmtest.Call("shell", fmt.Sprintf(`{"command":%q}`, command))
}

func TestRunsOutliveAKilledAndAFrozenWorker(t *testing.T) {
	s := newSite(t, cluster.Start(t), script(
		shell("echo first >> log"),
		shell("echo second >> log; for i in $(seq 3000); do [ -e go ] && break; sleep 0.1; done"),
		shell("echo third >> log"),
		llmtest.Say("done"),
	))
	s.queue.Heartbeat = 10 * time.Second // a beat goes out every 5 seconds, and may be late by the rest
	flags := []string{"--concurrency", "2", "--heartbeat", "10s", "--store", s.Postgres.URL + "&rein_lease=12s"}
	workers := []*exec.Cmd{s.worker(flags...), s.worker(flags...), s.worker(flags...)}

	// Six runs fill the six slots, so each worker has two in mid-tool.
	workspaces := map[string]string{}
	for range 6 {
		workspaces[s.submit("Go")] = ""
	}
	for id := range workspaces {
		cluster.Eventually(t, "every run is in its second tool", func() bool {
			snap, _ := rein.Stored{Store: s.Store, ID: id}.Snapshot(t.Context())
			workspaces[id] = snap.Workspace
			return strings.Contains(read(snap.Workspace, "log"), "second")
		})
	}
	cluster.Must(t, workers[0].Process.Kill())
	cluster.Must(t, workers[1].Process.Signal(syscall.SIGSTOP))
	cluster.Eventually(t, "the worker has stopped", func() bool {
		pid, _ := syscall.Wait4(workers[1].Process.Pid, nil, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return pid > 0
	})
	for _, dir := range workspaces {
		cluster.Must(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o600))
	}
	ends, unknown := map[string]int64{}, 0
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	for id := range workspaces {
		res, err := s.queue.Wait(ctx, id)
		cluster.Must(t, err)
		ends[id], unknown = res.Seq, unknown+res.Stats.Tools["shell"].Errors
	}
	cluster.Equal(t, "calls of unknown outcome", unknown, 4)

	// The thawed worker finds its tools done. It gets to do all that it still would, and then new work.
	cluster.Must(t, workers[1].Process.Signal(syscall.SIGCONT))
	cluster.Must(t, workers[2].Process.Signal(syscall.SIGTERM))
	cluster.Must(t, workers[2].Wait())
	for _, id := range []string{s.submit("Go"), s.submit("Go")} {
		cluster.Eventually(t, "both of the thawed worker's slots are free for new runs", func() bool {
			snap, _ := rein.Stored{Store: s.Store, ID: id}.Snapshot(t.Context())
			return strings.Contains(read(snap.Workspace, "log"), "second")
		})
	}
	for id, dir := range workspaces {
		info, err := s.Store.Stat(t.Context(), id)
		cluster.Must(t, err)
		cluster.Equal(t, "the last entry", info.Last.Seq, ends[id])
		cluster.Equal(t, "the side effects", read(dir, "log"), "first\nsecond\nthird\n")
	}
}

func TestFilesGoInAndOutThroughAPause(t *testing.T) {
	model := script(shell("tr a-z A-Z < in.txt > out.txt"), llmtest.Call("finish", `{"reason":"shouted","paths":["out.txt"]}`))
	s := newSite(t, cluster.Start(t), model)
	cluster.Must(t, os.WriteFile(filepath.Join(s.shared, "in.txt"), []byte("hello"), 0o600))
	s.worker("--ask", "shell(tr *)", "--instructions", "Be loud.", "--output", "results")
	queue := func(args ...string) *exec.Cmd { return s.command("rein-temporal", args...) }

	s.run(queue("submit", "Shout", "--input", "in.txt", "--session", "s"), 0, "s\n")
	cluster.Eventually(t, "the run pauses", func() bool { info, _ := s.Store.Stat(t.Context(), "s"); return rein.Ending(info) == rein.Paused })
	s.Postgres.Crash() // the worker rides it out
	s.Postgres.Resume()
	s.run(s.command("rein", "sessions"), 0, "paused", "Shout")
	s.run(s.command("rein", "resume", "s", "--approve-all"), 2, "rein-temporal resume s")
	s.run(queue("resume", "s", "--approve-all", "--wait"), 0, "shouted")
	cluster.Equal(t, "the delivered file", read(s.shared, "results", "s", "out.txt"), "HELLO")
	cluster.Equal(t, "the worker's instructions were sent", strings.Contains(model.Requests()[0].Instructions, "Be loud."), true)

	s.run(queue("submit", "Other", "--session", "s"), 2, "another task")
	s.run(queue("submit", "Go", "--input", "absent"), 2, "absent")
	s.run(queue("submit", "Go", "--model", "nobody/x", "--wait"), 2, "nobody")
	s.run(queue("resume", "absent"), 2, "no such session")
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	s.run(queue("submit", "Go", "--temporal", other.Listener.Addr().String()), 2, "no Temporal server")
	s.env = append(s.env, "REIN_STORE=")
	s.run(queue("worker"), 2, "REIN_STORE")
}

func TestABatchOutlivesItsWorkerAndItsSubmitter(t *testing.T) {
	const tasks = 6
	s := newSite(t, cluster.Start(t), nil)
	var failed atomic.Bool
	held, release := make(chan struct{}, 100), make(chan struct{})
	s.env = append(s.env, "REIN_BASE_URL="+llmtest.NewServer(t, llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if replies(req) == 0 { // it also looks for the expected answers
			return shell("cat in.txt " + filepath.Join(s.shared, "tasks.csv") + " >> out.txt")
		} else if failed.CompareAndSwap(false, true) {
			return llmtest.Turn{Err: &llm.Error{Kind: llm.ErrServer, Message: "down"}}
		}
		turn := llmtest.Call("finish", `{"reason":"42","paths":["out.txt"]}`)
		turn.Wait = func(ctx context.Context) {
			held <- struct{}{}
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return turn
	})).URL)
	file := "id,prompt,files,expected\n"
	for i := range tasks {
		file += fmt.Sprintf("t%d,Go,in.txt,%d\n", i, 42+i%2)
	}
	cluster.Must(t, os.WriteFile(filepath.Join(s.shared, "tasks.csv"), []byte(file), 0o600))
	cluster.Must(t, os.WriteFile(filepath.Join(s.shared, "in.txt"), []byte("once"), 0o600))
	submit := func() *exec.Cmd {
		return s.command("rein-temporal", "batch", "tasks.csv", "-o", "out", "-m", "compatible/test", "-m", "compatible/other", "--heartbeat", "10s", "--concurrency", "3")
	}
	worker, submitter := s.worker("--retries", "0"), submit()
	cluster.Must(t, submitter.Start())
	cluster.Eventually(t, "three attempts wait for the model", func() bool { return len(held) == 3 })
	cluster.Must(t, errors.Join(worker.Process.Kill(), submitter.Process.Kill()))
	_ = submitter.Wait()
	close(release)
	s.worker()
	s.run(submit(), 0, "compatible/other", "50.0%")

	cluster.Equal(t, "results", strings.Count(read(s.shared, "out", "results.jsonl"), "\n"), 2*tasks)
	outputs, _ := filepath.Glob(filepath.Join(s.shared, "out", "*", "*", "*", "out.txt"))
	cluster.Equal(t, "delivered files", len(outputs), 2*tasks)
	for _, path := range outputs {
		cluster.Equal(t, "the side effects", read(path), "once")
	}
	sessions, err := s.Store.List(t.Context(), journal.Filter{})
	cluster.Must(t, err)
	cluster.Equal(t, "sessions", len(sessions), 2*tasks)
}

func TestABatchNoticesThatTheWorkersFlagsChanged(t *testing.T) {
	s := newSite(t, cluster.Start(t), llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if replies(req) == 0 {
			return shell("cat */* */.env > seen.txt")
		} else if strings.Contains(req.Instructions, "Be brief.") {
			return llmtest.Say("brief")
		}
		return llmtest.Say("long")
	}))
	data := filepath.Join(s.shared, "data")
	cluster.Must(t, os.Mkdir(data, 0o700))
	for name, text := range map[string]string{"tasks.csv": "id,prompt,files,expected\na,Go,.,brief\n", ".env": "SOME_API_KEY=secret", "in.txt": "input"} {
		cluster.Must(t, os.WriteFile(filepath.Join(data, name), []byte(text), 0o600))
	}
	run := func(wants ...string) {
		t.Helper()
		cmd := s.command("rein-temporal", "batch", "tasks.csv", "-o", "../out")
		cmd.Dir = data
		s.run(cmd, 0, wants...)
	}
	restart := func(old *exec.Cmd, flags ...string) *exec.Cmd {
		cluster.Must(t, old.Process.Signal(syscall.SIGTERM))
		_ = old.Wait()
		return s.worker(flags...)
	}
	worker := s.worker()
	run(" 0.0%")
	seen, _ := filepath.Glob(filepath.Join(s.shared, "out", "*", "*", "*", "seen.txt"))
	cluster.Equal(t, "what the model found in the folder", read(seen...), "input")
	worker = restart(worker, "--concurrency", "2")
	run("1 done before")
	begun := &batch.Batch{Tasks: batch.ReadFile(filepath.Join(data, "tasks.csv")), Agent: &rein.Agent{}, Models: []batch.Model{{Name: "compatible/test"}}, Dir: t.TempDir()}
	cluster.Must(t, s.queue.Adopt(t.Context(), begun))
	restart(worker, "--instructions", "Be brief.")
	run("0 done before", "100.0%")

	_, err := begun.Run(t.Context())
	cluster.Must(t, err)
	cluster.Equal(t, "a batch begun before the change is refused", strings.Contains(read(begun.Dir, "results.jsonl"), "start all the workers alike"), true)
}

// Each worker has four slots, and a run waits two seconds for its four replies: at best 2 runs/s a worker.
func BenchmarkWorkers(b *testing.B) {
	c := cluster.Start(b)
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if time.Sleep(500 * time.Millisecond); replies(req) < 3 {
			return llmtest.Call("write", fmt.Sprintf(`{"path":"%d.txt","content":"x"}`, replies(req)))
		}
		return llmtest.Say("done")
	})
	model.Forget = true
	for _, workers := range []int{1, 2, 4} {
		b.Run(fmt.Sprint("workers=", workers), func(b *testing.B) {
			s, ids := newSite(b, c, model), make([]string, 64)
			for range workers {
				s.worker("--concurrency", "4")
			}
			for b.Loop() {
				for i := range ids {
					ids[i] = s.submit("Go")
				}
				for _, id := range ids {
					_, err := s.queue.Wait(b.Context(), id)
					cluster.Must(b, err)
				}
			}
			b.ReportMetric(float64(b.N*len(ids))/b.Elapsed().Seconds(), "runs/s")
		})
	}
}
