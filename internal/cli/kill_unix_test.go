//go:build unix

package cli_test

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	ossignal "os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

var kills = flag.Int("kills", 25, "how many times to kill the command")

func TestSignalsEndARunCleanly(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if signal == syscall.SIGHUP && ossignal.Ignored(signal) {
			continue // the tests themselves run under nohup
		}
		waiting := make(chan struct{})
		u := newUser(t, llmtest.Script(llmtest.Turn{Text: "Hm", Wait: func(ctx context.Context) { close(waiting); <-ctx.Done() }}, llmtest.Say("ok")))
		var stderr bytes.Buffer
		cmd := u.command("run", "Go", "--session", "s")
		cmd.Stderr = &stderr
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		<-waiting
		has(t, u.rein(1, "resume", "s").stderr, "held by another")
		has(t, u.rein(0, "sessions").stdout, "running")
		_ = cmd.Process.Signal(signal)
		_ = cmd.Wait()
		is(t, "status", cmd.ProcessState.ExitCode(), 130)
		has(t, stderr.String(), "rein resume s")
		is(t, "answer", u.rein(0, "resume", "s").stdout, "ok\n")
	}
}

func TestARunUnderNohupOutlivesAHangUp(t *testing.T) {
	process := make(chan *os.Process, 1)
	u := newUser(t, llmtest.Script(llmtest.Turn{Text: "ok", Wait: func(context.Context) {
		_ = (<-process).Signal(syscall.SIGHUP)
		time.Sleep(200 * time.Millisecond) // for a signal that is heeded to take effect
	}}))
	var stdout bytes.Buffer
	cmd := u.command("run", "Go")
	cmd.Path, cmd.Args, cmd.Stdout = testenv.Program(t, "nohup"), append([]string{"nohup"}, cmd.Args...), &stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	process <- cmd.Process
	is(t, "error", cmd.Wait(), nil)
	is(t, "answer", stdout.String(), "ok\n")
}

func TestCtrlCWhileTheTaskIsReadEndsWithAnEndLine(t *testing.T) {
	u := newUser(t, llmtest.Script())
	var stdout bytes.Buffer
	cmd := u.command("run", "-", "--json")
	cmd.Stdin, cmd.Stdout = nil, &stdout
	stdin, _ := cmd.StdinPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	// More than a pipe holds, so the command is reading once this returns.
	if _, err := stdin.Write(bytes.Repeat([]byte("a task "), 300_000)); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Process.Signal(syscall.SIGINT)
	_ = cmd.Wait()
	is(t, "status", cmd.ProcessState.ExitCode(), 130)
	is(t, "stop", outcome{t: t, stdout: stdout.String()}.end().Stop, rein.Cancelled)
	is(t, "sessions", u.rein(0, "sessions").stdout, "")
}

func TestKilledCommandCarriesOnWithNoSideEffectTwice(t *testing.T) {
	const steps = 8
	rng, killed, unknown := rand.New(rand.NewPCG(1, 2)), 0, 0
	for killed < *kills && !t.Failed() {
		u := newUser(t, llmtest.Func(func(req *llm.Request) llmtest.Turn {
			if n := len(toolResults(req)) / 3; n < steps {
				return shellCall(fmt.Sprintf("echo step-%d. >> log", n)).Call("read", `{"path":"log"}`).Call("glob", `{"pattern":"*"}`)
			}
			return llmtest.Say("ok")
		}))
		for done := false; !done; {
			cmd := u.command("run", "Go", "--json", "--resume", "--session", "s", "--dir", ".", "--allow", "shell")
			var stderr bytes.Buffer
			cmd.Stderr = &stderr
			stdout, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			for lines, n := bufio.NewScanner(stdout), rng.IntN(25); n > 0 && lines.Scan(); n-- { //nolint:revive // it only counts
			}
			time.Sleep(time.Duration(rng.IntN(15_000)) * time.Microsecond)
			_ = cmd.Process.Kill()
			err := cmd.Wait()
			if done = err == nil; cmd.ProcessState.Exited() && !done {
				t.Fatalf("%v after %d kills: %s%s", err, killed, &stderr, u.rein(0, "show", "s").stdout)
			} else if !done {
				killed++
			}
		}
		shown, log := u.rein(0, "show", "s", "--json"), u.read("log")
		is(t, "stop", shown.end().Stop, rein.Completed)
		ends, inputs := 0, 0
		for _, ev := range shown.events() {
			switch ev := ev.(type) {
			case *rein.InputAccepted:
				inputs++
			case *rein.ToolEnd:
				if ran := strings.Count(log, fmt.Sprintf("step-%d.", ends/3)); ev.Tool == "shell" && ev.Outcome == rein.CallInterrupted && ran <= 1 {
					unknown++
				} else if ev.Tool == "shell" && (ev.Outcome != rein.CallOK || ran != 1) {
					t.Errorf("step %d ended %s and ran %d times", ends/3, ev.Outcome, ran)
				}
				ends++
			}
		}
		is(t, "results", ends, 3*steps)
		is(t, "inputs", inputs, 1)
	}
	t.Logf("%d kills; %d commands were reported as of unknown outcome", killed, unknown)
}
