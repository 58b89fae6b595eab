// Package tooltest calls tools through the real loop, with a model that does as the test says.
package tooltest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// Args are a call's arguments.
type Args = map[string]any

// A Driver is an open session.
type Driver struct {
	*rein.Session
	Model *llmtest.Model

	t    testing.TB
	mu   sync.Mutex
	next *llmtest.Turn
}

// Open opens a session of a copy of the agent, until the test ends.
func Open(t testing.TB, agent rein.Agent, opts *rein.Options) *Driver {
	t.Helper()
	d := &Driver{t: t}
	d.Model = llmtest.Func(func(*llm.Request) llmtest.Turn {
		d.mu.Lock()
		defer d.mu.Unlock()
		turn := llmtest.Say("done")
		if d.next != nil {
			turn, d.next = *d.next, nil
		}
		return turn
	})
	agent.Model = d.Model
	var err error
	if d.Session, err = agent.Open(t.Context(), "", opts); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// JSON returns arguments as a model sends them.
func JSON(args Args) string {
	raw, _ := json.Marshal(args)
	return string(raw)
}

// Play runs one turn to the run's ending.
func (d *Driver) Play(turn llmtest.Turn) *rein.Result {
	d.t.Helper()
	d.mu.Lock()
	d.next = &turn
	d.mu.Unlock()
	res, err := d.Run(d.t.Context(), "go")
	if res == nil || err != nil && res.Stop != rein.Paused {
		d.t.Fatal(err)
	}
	return res
}

// Last returns the latest tool result of a run that completed.
func Last(t testing.TB, res *rein.Result) *llm.Result {
	t.Helper()
	if res == nil || res.Stop != rein.Completed {
		t.Fatalf("the run did not complete: %+v", res)
	}
	parts := res.Messages[len(res.Messages)-2].Parts
	return parts[len(parts)-1].Result
}

// Call makes one call.
func (d *Driver) Call(tool string, args Args) *llm.Result {
	d.t.Helper()
	return Last(d.t, d.Play(llmtest.Call(tool, JSON(args))))
}

// OK returns the text of a call that must succeed.
func (d *Driver) OK(tool string, args Args) string {
	d.t.Helper()
	res := d.Call(tool, args)
	if res.IsError {
		d.t.Fatalf("%s %.300s failed: %s", tool, JSON(args), res.Text)
	}
	return res.Text
}

// Is checks the text of a call that must succeed.
func (d *Driver) Is(tool string, args Args, want string) {
	d.t.Helper()
	if got := d.OK(tool, args); got != want {
		d.t.Errorf("%s %.300s gave\n%.2000s\nwant\n%.2000s", tool, JSON(args), got, want)
	}
}

// Fails checks that a call fails and says want.
func (d *Driver) Fails(tool string, args Args, want string) {
	d.t.Helper()
	if res := d.Call(tool, args); !res.IsError || !strings.Contains(res.Text, want) {
		d.t.Errorf("%s %.300s gave %.500q, want an error with %q", tool, JSON(args), res.Text, want)
	}
}

// Events returns the events of one type that the session has had. It must have had a run.
func Events[E rein.Event](d *Driver) (found []E) {
	last := d.Snapshot().Position.Seq
	for ev, err := range d.Events(d.t.Context(), rein.Position{}) {
		if err != nil {
			d.t.Fatal(err)
		}
		if e, ok := ev.(E); ok {
			found = append(found, e)
		}
		if _, ended := ev.(*rein.End); ended && ev.Head().Seq >= last {
			break
		}
	}
	return found
}

// Tree makes a temporary folder with these files. Content that starts with "-> " makes a link.
func Tree(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, ok := strings.CutPrefix(content, "-> "); ok && err == nil {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(content), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
