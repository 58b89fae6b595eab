//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"image"
	"image/jpeg"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// A rig runs the built command in a folder, against a fake provider.
type rig struct {
	*testing.B
	binary, dir, url string
	env              []string
	asked            atomic.Int64 // when the provider got its first request
}

func (r *rig) check(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) write(name string, data []byte) {
	r.check(os.MkdirAll(filepath.Dir(filepath.Join(r.dir, name)), 0o700))
	r.check(os.WriteFile(filepath.Join(r.dir, name), data, 0o600))
}

// serve starts a provider that plays a turn so many times in each run, and then answers.
func (r *rig) serve(times int, turn llmtest.Turn) {
	var turns atomic.Int64
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		r.asked.CompareAndSwap(0, time.Now().UnixNano())
		if strings.Contains(req.Messages[len(req.Messages)-1].Text(), "write a summary") || turns.Add(1)%int64(times+1) == 0 {
			return llmtest.Say("Done.")
		}
		return turn
	})
	model.Forget = true
	r.url = llmtest.NewServer(r, model).URL
}

// run returns the command's CPU time and its peak memory in KB. The kernel would count
// this process's memory as its child's, so GNU time stands between them.
func (r *rig) run(args ...string) (time.Duration, int) {
	report := filepath.Join(r.dir, "peak")
	cmd := exec.CommandContext(r.Context(), testenv.Program(r, "time"), append([]string{"-f", "%M", "-o", report, r.binary}, args...)...)
	cmd.Dir, cmd.Env = r.dir, r.env
	if out, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("%v\n%.2000s", err, out)
	}
	text, _ := os.ReadFile(report)
	peak, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peak
}

func (r *rig) measure(args ...string) {
	var cpu, first time.Duration
	peak := 0
	for r.Loop() {
		r.asked.Store(0)
		began := time.Now()
		used, kb := r.run(args...)
		cpu, peak, first = cpu+used, max(peak, kb), first+max(0, time.Unix(0, r.asked.Load()).Sub(began))
	}
	r.ReportMetric(first.Seconds()*1000/float64(r.N), "first-request-ms")
	r.report(cpu, peak)
}

func (r *rig) report(cpu time.Duration, peakKB int) {
	r.ReportMetric(cpu.Seconds()*1000/float64(r.N), "cpu-ms")
	r.ReportMetric(float64(peakKB)/1000, "peak-MB")
}

func (r *rig) task(flags ...string) []string {
	return append([]string{"run", "Go", "--base-url", r.url, "--max-turns", "5000"}, flags...)
}

// reading has each run read a file of 4 KB so many times.
func (r *rig) reading(times int, flags ...string) []string {
	r.write("notes.txt", bytes.Repeat([]byte("The café sold 42 items, which is \"more\" than it did last year.\n"), 64))
	r.serve(times, llmtest.Say("Let me look at the notes.").Call("read", `{"path":"notes.txt"}`))
	return r.task(append(flags, "--input", "notes.txt")...)
}

// mcp starts a server of so many tools, and returns the flag that connects it.
func (r *rig) mcp(tools int) string {
	server := sdk.NewServer(&sdk.Implementation{Name: "many"}, nil)
	for i := range tools {
		sdk.AddTool(server, &sdk.Tool{Name: fmt.Sprint("tool", i), Description: "Finds records in the store."},
			func(context.Context, *sdk.CallToolRequest, struct{ Query string }) (*sdk.CallToolResult, any, error) {
				return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: "found"}}}, nil, nil
			})
	}
	host := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	r.Cleanup(host.Close)
	r.write("mcp.json", fmt.Appendf(nil, `{"mcpServers":{"many":{"url":%q}}}`, host.URL))
	return "--mcp=mcp.json"
}

// crowd stores a session "s0" and 10,000 copies.
func (r *rig) crowd() {
	r.serve(0, llmtest.Turn{})
	r.run(r.task("--session", "s0")...)
	journal, err := os.ReadFile(filepath.Join(r.dir, "home/sessions/s0/journal.jsonl"))
	r.check(err)
	for i := range 10_000 {
		r.write(fmt.Sprintf("home/sessions/c%d/journal.jsonl", i), bytes.ReplaceAll(journal, []byte(`"s0"`), fmt.Appendf(nil, `"c%d"`, i)))
	}
}

// long stores a session "s" of 2,000 turns.
func (r *rig) long() {
	r.run(r.reading(2000, "--context-window", "32000", "--session", "s")...)
	r.serve(0, llmtest.Turn{})
}

func (r *rig) photo(quality int) []byte {
	photo := image.NewRGBA(image.Rect(0, 0, 4800, 3600))
	_, _ = rand.NewChaCha8([32]byte{}).Read(photo.Pix)
	var data bytes.Buffer
	r.check(jpeg.Encode(&data, photo, &jpeg.Options{Quality: quality}))
	return data.Bytes()
}

// rigs builds the command, and returns a b.Run that gives each benchmark a rig.
func rigs(b *testing.B) func(name string, bench func(*rig)) {
	binary := filepath.Join(b.TempDir(), "rein")
	build := exec.CommandContext(b.Context(), "go", "build", "-o", binary, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	return func(name string, bench func(*rig)) {
		b.Run(name, func(b *testing.B) {
			r := &rig{B: b, binary: binary, dir: b.TempDir()}
			r.env = []string{
				"PATH=" + os.Getenv("PATH"), "REIN_HOME=" + filepath.Join(r.dir, "home"), "REIN_MODEL=compatible/m",
				"OPENAI_API_KEY=k", "ANTHROPIC_API_KEY=k", "GEMINI_API_KEY=k",
			}
			bench(r)
		})
	}
}

// addTasks adds the work that is the same for the command and the server. Each gives a [rig.task].
func addTasks(add func(name string, prepare func(*rig) []string)) {
	add("one-reply", func(r *rig) []string { r.serve(0, llmtest.Turn{}); return r.task() })
	add("one-command", func(r *rig) []string { r.serve(1, llmtest.Call("shell", `{"command":"true"}`)); return r.task() })
	for _, model := range []string{"compatible/m", "openai/gpt-6-sol", "anthropic/claude-sonnet-5-5", "gemini/gemini-3.8-flash"} {
		add("50-turns/"+filepath.Dir(model), func(r *rig) []string { return r.reading(50, "--model", model) })
	}
	add("50-turns/http2-tls", func(r *rig) []string {
		args := r.reading(50)
		plain, _ := url.Parse(strings.TrimSuffix(r.url, "/v1"))
		front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(plain))
		front.EnableHTTP2 = true
		front.StartTLS()
		r.Cleanup(front.Close)
		r.write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}))
		r.env = append(r.env, "SSL_CERT_FILE=ca.pem", "SSL_CERT_DIR=none")
		return append(args, "--base-url", front.URL+"/v1")
	})
	add("500-turns-compacted", func(r *rig) []string { return r.reading(500, "--context-window", "32000") })
	add("50-mcp-calls", func(r *rig) []string {
		r.serve(50, llmtest.Call("many__tool0", `{"Query":"a"}`))
		return r.task(r.mcp(5))
	})
	add("500-mcp-tools", func(r *rig) []string { r.serve(0, llmtest.Turn{}); return r.task(r.mcp(500)) })
}

func BenchmarkCommand(b *testing.B) {
	bench := rigs(b)
	add := func(name string, prepare func(*rig) []string) {
		bench(name, func(r *rig) { r.measure(prepare(r)...) })
	}
	addTasks(add)
	add("1000-files-in-and-out", func(r *rig) []string {
		for i := range 1000 {
			r.write(fmt.Sprintf("in/%d/%d.txt", i%30, i), bytes.Repeat([]byte("text\n"), 800))
		}
		finish := llmtest.Call("finish", `{"reason":"Done.","paths":["in"]}`)
		r.url = llmtest.NewServer(r, llmtest.Func(func(*llm.Request) llmtest.Turn {
			r.asked.Store(time.Now().UnixNano())
			_ = os.RemoveAll(filepath.Join(r.dir, "out", "in")) // or they would be found unchanged
			return finish
		})).URL
		return r.task("--input", "in", "--output", "out")
	})
	add("1000-files-by-glob", func(r *rig) []string {
		for i := range 1000 {
			r.write(fmt.Sprintf("in/%d.txt", i), bytes.Repeat([]byte("text\n"), 800))
		}
		r.serve(0, llmtest.Turn{})
		return r.task("--input", "in/*.txt")
	})
	add("large-image", func(r *rig) []string {
		r.write("photo.jpg", r.photo(95))
		r.serve(0, llmtest.Turn{})
		return r.task("--attach", "photo.jpg")
	})
	add("10000-sessions/list", func(r *rig) []string { r.crowd(); return []string{"sessions"} })
	add("10000-sessions/resume-by-id", func(r *rig) []string { r.crowd(); return []string{"resume", "s0", "More"} })
	add("10000-sessions/resume-by-task", func(r *rig) []string { r.crowd(); return r.task("--resume") })
	add("resume-10000-entries", func(r *rig) []string {
		r.long()
		return []string{"resume", "s", "More", "--base-url", r.url}
	})
}
