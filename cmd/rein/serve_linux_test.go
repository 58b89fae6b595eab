package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rein/rein/llm/llmtest"
)

// A served is a running rein serve, and its client.
type served struct {
	*rig
	cmd  *exec.Cmd
	base string
}

// start serves with the flags of a task.
func (r *rig) start(task []string) *served {
	s := &served{rig: r, cmd: exec.CommandContext(r.Context(), r.binary, append([]string{"serve", "--addr", "127.0.0.1:0"}, task[2:]...)...)}
	s.cmd.Dir, s.cmd.Env = r.dir, append(r.env, "REIN_TOKEN=t")
	log, err := s.cmd.StderrPipe()
	r.check(err)
	r.check(s.cmd.Start())
	r.Cleanup(s.stop)
	said := r.until(log, " at http://")
	s.base = regexp.MustCompile(`http://[\d.:]+`).FindString(said)
	go func() { _, _ = io.Copy(os.Stderr, log) }()
	return s
}

func (s *served) stop() {
	_ = s.cmd.Process.Kill() // it may have ended already
	_ = s.cmd.Wait()
}

// until returns the first line that has the mark.
func (r *rig) until(stream io.Reader, mark string) (line string) {
	lines := bufio.NewScanner(stream)
	for lines.Buffer(nil, 64<<20); lines.Scan(); {
		if line = lines.Text(); strings.Contains(line, mark) {
			return line
		}
	}
	r.Fatalf("no line has %q: %v, after %.2000s", mark, lines.Err(), line)
	return ""
}

// usage returns the server's CPU time, without that of the programs it ran, and its peak memory in KB.
func (s *served) usage() (time.Duration, int) {
	var cpu unix.Timespec
	s.check(unix.ClockGettime(int32(^s.cmd.Process.Pid<<3|2), &cpu)) // the clock that clock_getcpuclockid gives
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid))
	s.check(err)
	peak, _ := strconv.Atoi(strings.Fields(s.until(bytes.NewReader(status), "VmHWM:"))[1])
	return time.Duration(cpu.Nano()), peak
}

// measure leaves out the server's start, by doing the work once beforehand.
func (s *served) measure(work func()) {
	work()
	before, _ := s.usage()
	for s.Loop() {
		work()
	}
	after, peak := s.usage()
	s.report(after-before, peak)
}

// open sends "METHOD /path", which must succeed.
func (s *served) open(route, body string, kind ...string) io.ReadCloser {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(s.Context(), method, s.base+path, strings.NewReader(body))
	s.check(err)
	req.Header = http.Header{"Authorization": {"Bearer t"}, "Content-Type": kind}
	res, err := (&http.Client{Timeout: time.Minute}).Do(req)
	if s.check(err); res.StatusCode >= 300 {
		s.Fatal(route, s.until(res.Body, ""))
	}
	return res.Body
}

func (s *served) do(route, body string, kind ...string) []byte {
	res := s.open(route, body, kind...)
	defer res.Close()
	data, err := io.ReadAll(res)
	s.check(err)
	return data
}

// An answer has the fields that are needed of any JSON reply or event.
type answer struct {
	ID, Next, Stop    string
	Seq               int
	Sessions, Pending []struct{ ID string }
}

func (s *served) parse(data []byte) (a answer) {
	s.check(json.Unmarshal(data, &a))
	return a
}

func (s *served) create() (path string) {
	return "/v1/sessions/" + s.parse(s.do("POST /v1/sessions", "")).ID
}

// ends follows a session's events after an entry, up to an end, which must be of this kind.
func (s *served) ends(path string, after int, stop string) answer {
	events := s.open(fmt.Sprintf("GET %s/events?after=%d.0.0", path, after), "")
	defer events.Close()
	line := strings.TrimPrefix(s.until(events, `"type":"end"`), "data: ")
	end := s.parse([]byte(line))
	if end.Stop != stop {
		s.Fatalf("the run is not %s: %.2000s", stop, line)
	}
	return end
}

// talk sends an input to a new session, and waits for the end of its run.
func (s *served) talk(stop, input string) (path string, end answer) {
	path = s.create()
	s.do("POST "+path+"/inputs", input)
	return path, s.ends(path, 0, stop)
}

func (s *served) expect(data []byte, text string, times int) {
	if got := bytes.Count(data, []byte(text)); got != times {
		s.Fatalf("%.100q came %d times, not %d: %.2000s", text, got, times, data)
	}
}

// upload sends a new session 1,000 files, in messages of as many as are allowed.
func (s *served) upload(content string) (path string) {
	path, seq := s.create(), 0
	for batch := range 10 {
		var body strings.Builder
		form := multipart.NewWriter(&body)
		s.check(form.WriteField("input", `{"text":"Go"}`))
		for i := range 100 {
			file, _ := form.CreateFormFile("file", fmt.Sprintf("%d.txt", batch*100+i)) // a Builder takes anything
			fmt.Fprint(file, content)
		}
		s.check(form.Close())
		s.do("POST "+path+"/inputs", body.String(), form.FormDataContentType())
		seq = s.ends(path, seq, "completed").Seq
	}
	return path
}

// agui returns a function that sends a thread one more message, after so many earlier ones.
func (s *served) agui(earlier int) func(thread, id int) {
	var history strings.Builder
	for i := range earlier {
		fmt.Fprintf(&history, `{"id":"m%d","role":%q,"content":%q},`, i, []string{"user", "assistant"}[i%2], strings.Repeat("Some words. ", 8))
	}
	return func(thread, id int) {
		s.expect(s.do("POST /v1/agui", fmt.Sprintf(`{"threadId":"t%d","messages":[%s{"id":"%d","role":"user","content":"Go"}]}`, thread, &history, id)), `"success"`, 1)
	}
}

// BenchmarkServer times rein serve from a client's first request to the last event that it waits for.
func BenchmarkServer(b *testing.B) {
	const ask = `{"text":"Go"}`
	bench := rigs(b)
	addTasks(func(name string, prepare func(*rig) []string) {
		bench(name, func(r *rig) {
			s := r.start(prepare(r))
			s.measure(func() { s.talk("completed", ask) })
		})
	})
	// add has a provider that answers at once.
	add := func(name string, prepare func(*served) (work func())) {
		bench(name, func(r *rig) {
			r.serve(0, llmtest.Turn{})
			s := r.start(r.task())
			s.measure(prepare(s))
		})
	}

	content := strings.Repeat("text\n", 800)
	add("1000-files/upload", func(s *served) func() { return func() { s.upload(content) } })
	add("1000-files/download", func(s *served) func() {
		path := s.upload(content)
		return func() {
			s.expect(s.do("GET "+path+"/files", ""), ".txt", 1000)
			for i := range 1000 {
				s.expect(s.do(fmt.Sprintf("GET %s/files/%d.txt", path, i), ""), content, 1)
			}
		}
	})
	add("large-image", func(s *served) func() {
		// At the command's quality the body would be past the server's limit.
		input := `{"text":"Go","media":[{"type":"image/jpeg","data":"` + base64.StdEncoding.EncodeToString(s.photo(80)) + `"}]}`
		return func() { s.talk("completed", input) }
	})
	bench("approval", func(r *rig) {
		s := r.start(r.reading(1, "--ask", "read"))
		s.measure(func() {
			path, end := s.talk("paused", ask)
			s.do("POST "+path+"/decisions/"+end.Pending[0].ID, `{"approve":true}`)
			s.ends(path, end.Seq, "completed")
		})
	})
	for _, earlier := range []int{4, 4000} {
		add(fmt.Sprintf("agui-%d-messages/new-thread", earlier), func(s *served) func() {
			send, n := s.agui(earlier), 0
			return func() { n++; send(n, 0) }
		})
		add(fmt.Sprintf("agui-%d-messages/next-message", earlier), func(s *served) func() {
			send, n := s.agui(earlier), 0
			return func() { n++; send(0, n) }
		})
	}

	// A large store is made once, and each benchmark of it has a new server.
	on := func(store *rig, name string, work func(*served)) {
		store.Run(name, func(b *testing.B) {
			s := (&rig{B: b, binary: store.binary, dir: store.dir, env: store.env}).start(store.task())
			s.measure(func() { work(s) })
		})
	}
	bench("2000-turns", func(r *rig) {
		const path = "/v1/sessions/s"
		r.long()
		r.run("resume", "s", "More", "--base-url", r.url) // the server runs only a session that has its flags
		on(r, "events", func(s *served) { s.expect(s.do("GET "+path+"/events?follow=false", ""), `"type":"tool_end"`, 2000) })
		on(r, "state", func(s *served) { s.expect(s.do("GET "+path, ""), `"status":"completed"`, 1) })
		on(r, "download", func(s *served) { s.expect(s.do("GET "+path+"/files/notes.txt", ""), "café", 64) })
		n := 0
		on(r, "agui", func(s *served) {
			n++
			s.expect(s.do("POST /v1/agui", fmt.Sprintf(`{"threadId":"s","messages":[{"id":"%d","role":"user","content":"Go"}]}`, n)), `"success"`, 1)
		})
	})
	bench("10000-sessions", func(r *rig) {
		r.crowd()
		on(r, "first-page", func(s *served) { s.expect(s.do("GET /v1/sessions", ""), `"completed"`, 50) })
		on(r, "all-pages", func(s *served) {
			var page answer
			for seen := 0; seen <= 10_000; seen += len(page.Sessions) {
				if page = s.parse(s.do("GET /v1/sessions?limit=200&after="+page.Next, "")); page.Next == "" && seen+len(page.Sessions) != 10_001 {
					s.Fatalf("the pages end after %d sessions", seen+len(page.Sessions))
				}
			}
		})
		r.Run("start", func(b *testing.B) {
			var cpu time.Duration
			here, peak := &rig{B: b, binary: r.binary, dir: r.dir, env: r.env}, 0
			for b.Loop() {
				s := here.start(r.task())
				s.do("GET /readyz", "")
				used, kb := s.usage()
				cpu, peak = cpu+used, max(peak, kb)
				s.stop()
			}
			here.report(cpu, peak)
		})
		// Five times this is three of the sweep's periods.
		on(r, "idle-6s", func(*served) { time.Sleep(6 * time.Second) })
	})
}
