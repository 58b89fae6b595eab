package cli_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/pgtest"
	"github.com/rein/rein/llm/llmtest"
)

func TestEveryCommandWorksOnPostgreSQL(t *testing.T) {
	url := pgtest.Start(t).URL
	u := newUser(t, llmtest.Script(shellCall("echo hi"), llmtest.Say("first answer"), llmtest.Say("forked answer"), llmtest.Say("batch answer")))
	var all string
	run := func(status int, args ...string) string {
		out := u.rein(status, args...)
		all += out.stdout + out.stderr
		return out.stdout
	}
	run(3, "run", "Greet", "--session", "s", "--ask", "shell", "--store", url+"&rein_lease=45s")
	is(t, "sessions on disk", run(0, "sessions"), "")

	u.env = append(u.env, "REIN_STORE="+strings.Replace(url, "postgres:", "PostgreSQL:", 1))
	has(t, run(0, "sessions"), "paused", "Greet")
	has(t, run(0, "resume", "s", "--approve-all"), "first answer")
	run(0, "fork", "s", "--session", "f")
	has(t, run(0, "resume", "f", "More"), "forked answer")
	has(t, run(0, "show", "f", "--json"), "echo hi", "forked answer")
	has(t, run(0, "doctor"), "PostgreSQL")
	run(0, "delete", "s", "f")
	u.write("tasks.jsonl", `{"id":"only","prompt":"Go"}`)
	run(0, "batch", "tasks.jsonl")
	has(t, run(0, "sessions"), "completed", "only")
	run(0, "prune", "--days", "0")
	is(t, "sessions left", run(0, "sessions"), "")
	lacks(t, all, pgtest.Password)
	if _, err := os.Stat(filepath.Join(u.home, "rein", "sessions")); err == nil {
		t.Error("a session was kept on disk")
	}
}

func TestABadStoreIsExplainedWithoutItsPassword(t *testing.T) {
	url, u := pgtest.Start(t).URL, newUser(t, llmtest.Script())
	with := func(password string) string { return strings.Replace(url, pgtest.Password, password, 1) }
	for _, c := range []struct {
		url    string
		status int
		want   string
	}{
		{with("sesame"), 1, "password authentication failed"},
		{strings.Replace(url, "/postgres?", "/absent?", 1), 1, `"absent" does not exist`},
		{"postgres://rein:sesame@" + pgtest.FreeAddress(t) + "/db", 1, "refused"},
		{with("open@sesame"), 2, "%40"},
		{with("12/sesame"), 2, "%2F"},
		{with("12?sesame"), 2, "%3F"},
		{with("12#sesame"), 2, "%23"},
		{with("%sesame"), 2, "%25"},
		{url + "&sslmode=sesame", 2, "valid settings"},
		{url + "&rein_lease=5", 2, "rein_lease"},
		{strings.Replace(url, "postgres:", "mysql:", 1), 2, "postgres://"},
	} {
		out := u.rein(c.status, "run", "Go", "--json", "--store", c.url)
		has(t, out.end().Error.Message, c.want)
		lacks(t, out.stdout+out.stderr, "sesame")
	}
}

// A pod is one process of rein serve.
type pod struct {
	t   *testing.T
	url string
}

func newPod(u *user) pod {
	cmd := u.command("serve", "--addr", "127.0.0.1:0", "--ask", "shell")
	stderr, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() { _ = cmd.Wait() })
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	return pod{u.t, regexp.MustCompile(`http://[\d.:]+`).FindString(line) + "/v1/sessions"}
}

func (p pod) do(method, path, body string) io.Reader {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	p.t.Cleanup(cancel)
	req, _ := http.NewRequestWithContext(ctx, method, p.url+path, strings.NewReader(body))
	req.Header = http.Header{"Authorization": {"Bearer token"}, "Content-Type": {"application/json"}}
	resp, err := http.DefaultClient.Do(req) //nolint:bodyclose // the end of its context closes it
	if err != nil || resp.StatusCode >= 300 {
		p.t.Fatalf("%s %s: %v, %v", method, path, resp, err)
	}
	return resp.Body
}

func (p pod) post(path, body string) string {
	p.t.Helper()
	reply, _ := io.ReadAll(p.do(http.MethodPost, path, body))
	return string(reply)
}

func TestARunIsSteeredApprovedAndWatchedThroughAnotherReplica(t *testing.T) {
	database, thinking, steered := pgtest.Start(t), make(chan struct{}), make(chan struct{})
	first := shellCall("echo approved")
	first.Wait = func(ctx context.Context) {
		close(thinking)
		select {
		case <-steered:
		case <-ctx.Done():
		}
	}
	u := newUser(t, llmtest.Script(first, llmtest.Say("all done")))
	u.env = append(u.env, "REIN_STORE="+database.URL, "REIN_TOKEN=token")
	a, b := newPod(u), newPod(u)

	session := "/" + regexp.MustCompile(`"id":"([^"]+)"`).FindStringSubmatch(a.post("", "{}"))[1]
	has(t, a.post(session+"/inputs", `{"text":"Go"}`), "started")
	<-thinking
	events := bufio.NewScanner(b.do(http.MethodGet, session+"/events", ""))
	var seen []string
	nextEnd := func() *rein.End {
		for events.Scan() {
			if data, ok := strings.CutPrefix(events.Text(), "data: "); ok {
				seen = append(seen, data)
				if ev, _ := rein.ParseEvent([]byte(data)); ev != nil && ev.Head().Type == "end" {
					return ev.(*rein.End)
				}
			}
		}
		t.Fatalf("the stream ended with %v after %q", events.Err(), seen)
		return nil
	}
	has(t, b.post(session+"/inputs", `{"text":"Be brief"}`), "steered")

	// Neither the run, the steering nor the stream is lost with the database.
	database.Crash()
	close(steered)
	database.Resume()
	paused := nextEnd()
	is(t, "stop", paused.Stop, rein.Paused)
	b.post(session+"/decisions/"+paused.Pending[0].ID, `{"approve":true}`)
	is(t, "answer", nextEnd().Text, "all done")
	has(t, u.lastSent(), "Be brief")
	has(t, toolResults(u.model.Requests()[1])[0].Text, "approved")
	is(t, "tool results seen", strings.Count(strings.Join(seen, "\n"), `"type":"tool_end"`), 1)
}
