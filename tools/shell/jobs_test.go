package shell_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox"
)

func background(command string) llmtest.Turn {
	return call("shell", args{"command": command, "background": true})
}

// play scripts a model that puts the id of the last job that it started in place of JOB.
func (r *rig) play(turns ...llmtest.Turn) {
	turns, id := append(turns, llmtest.Say("done")), ""
	r.Model = llmtest.Func(func(req *llm.Request) (turn llmtest.Turn) {
		for _, part := range req.Messages[len(req.Messages)-1].Parts {
			if result := part.Result; result != nil && strings.HasPrefix(result.Text, "Started job ") {
				id = strings.TrimPrefix(result.Text, "Started job ")
			}
		}
		turn, turns = turns[0], turns[1:]
		for _, c := range turn.Calls {
			c.Args = []byte(strings.ReplaceAll(string(c.Args), "JOB", id))
		}
		return turn
	})
}

func TestAJobIsPolledToItsEnd(t *testing.T) {
	r := newRig(t)
	r.play(background("echo one; touch begun; until [ -e go ]; do sleep 0.02; done; echo two; exit 4"), sh("until [ -e begun ]; do sleep 0.02; done"),
		call("shell_job", args{"id": "JOB", "wait": 0.3}), sh("touch go"), call("shell_job", args{"id": "JOB", "wait": 60}), call("shell_job", args{"id": "JOB"}))
	r.run(t)
	r.want(t, 2, rein.CallOK, "one\n[still running]")
	r.want(t, 5, rein.CallFailed, "no job")
	if got := r.ends[4].Text; got != "two\n[exit status 4]" {
		t.Errorf("got %q", got)
	}
}

func TestJobsStopOnRequestAtTheirTimeoutAndWithTheSession(t *testing.T) {
	const tick = "while :; do echo >> ticks; sleep 0.02; done"
	r := newRig(t)
	r.play(background(tick), call("shell_job", args{"id": "JOB", "stop": true}),
		call("shell", args{"command": tick, "background": true, "timeout": 0.1}), call("shell_job", args{"id": "JOB", "wait": 60}),
		sh("rm -f ticks"), background(tick), sh("until [ -e ticks ]; do sleep 0.02; done"))
	r.run(t)
	r.want(t, 1, rein.CallOK, "[stopped]")
	r.want(t, 3, rein.CallFailed, "timed out")
	err := os.Remove(filepath.Join(r.dir, "ticks"))
	if time.Sleep(200 * time.Millisecond); err != nil || r.has("ticks") {
		t.Errorf("a job outlived its session: %v", err)
	}
}

func TestJobsAreLimitedInNumber(t *testing.T) {
	var turn llmtest.Turn
	for range 17 {
		turn.Calls = append(turn.Calls, background("true").Calls...)
	}
	r := newRig(t, turn)
	r.run(t)
	r.want(t, 15, rein.CallOK, "Started job")
	r.want(t, 16, rein.CallFailed, "16 jobs")
}

func TestALostWorkspaceEndsTheRun(t *testing.T) {
	r := newRig(t)
	r.Model = llmtest.Func(func(*llm.Request) llmtest.Turn {
		_ = os.Remove(r.dir)
		return sh("true")
	})
	if res, err := r.Run(t.Context(), "go", nil); !errors.Is(err, sandbox.ErrLost) || res.Stats.Turns != 1 {
		t.Errorf("got %v", err)
	}
}
