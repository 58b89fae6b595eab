package local_test

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/local"
)

// watch connects to a server, and returns a function that waits for it to hang up.
func watch(t *testing.T, base string) (wantGone func()) {
	conn := must(net.Dial("tcp", must(url.Parse(base)).Host))
	return func() {
		t.Helper()
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the server is still there: %v", err)
		}
	}
}

func TestServerOutlivesItsContextButNotClose(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	model := must(local.Start(ctx, scripted(t, "")))
	cancel()
	if info := model.Info(); info.Name != "local/my model" || info.Accepts("image/png") {
		t.Errorf("got %+v", info)
	}
	wantGone := watch(t, model.Endpoint().BaseURL)
	if err := errors.Join(model.Close(), model.Close()); err != nil {
		t.Error(err)
	}
	wantGone()
	if _, err := (&rein.Agent{Model: model}).Run(t.Context(), "Hi", nil); !errors.Is(err, os.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestServerDiesWithAKilledOwner(t *testing.T) {
	cmd, out := owner(t, scripted(t, ""))
	wantGone := watch(t, awaitLine(t, out, "http"))
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	wantGone()
}

func TestCrashIsReportedWithTheLastOutput(t *testing.T) {
	_, err := (&rein.Agent{Model: start(t, scripted(t, ""))}).Run(t.Context(), "Hi", nil)
	wantError(t, err, "llama-server ended (exit status 1)", "out of memory", "the key [key]")
}

func TestSlowStartIsBounded(t *testing.T) {
	opts := scripted(t, "slow")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := local.Start(ctx, opts); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("after the deadline: %v", err)
	}
	opts.StartTimeout = 100 * time.Millisecond
	_, err := local.Start(t.Context(), opts)
	wantError(t, err, "not ready after 100ms")
}

func TestToolsAreNotDroppedInSilence(t *testing.T) {
	opts := scripted(t, "no tools")
	agent := &rein.Agent{Model: start(t, opts), Tools: []rein.Toolset{rein.Finish()}}
	_, err := agent.Run(t.Context(), "Hi", nil)
	wantError(t, err, "does not support tools", "REIN_LOCAL_TEMPLATE")

	t.Setenv("REIN_LOCAL_TEMPLATE", opts.Model) // the stand-in takes any file
	agent.Model = start(t, opts)
	_, err = agent.Run(t.Context(), "Hi", nil)
	wantError(t, err, "out of memory") // so the request reached it
}

func TestAProjectorAddsImagesAndAudio(t *testing.T) {
	opts := scripted(t, "")
	opts.Args = []string{"--mmproj", "projector.gguf"}
	if info := start(t, opts).Info(); !info.Accepts("image/png") || !info.Accepts("audio/wav") || info.Accepts("application/pdf") {
		t.Errorf("it takes %v", info.Media)
	}
}

func TestCheckReportsEveryObstacle(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	cache := t.TempDir()
	status, err := local.Check(&local.Options{CacheDir: cache})
	if !errors.Is(err, local.ErrNoServer) || status.Model != local.DefaultModel || status.Path != filepath.Join(cache, local.DefaultModel[len("hf:"):]) {
		t.Errorf("got %+v, %v", status, err)
	}
	t.Setenv("REIN_LOCAL_MODEL", filepath.Join(cache, "missing.gguf"))
	t.Setenv("REIN_LOCAL_TEMPLATE", filepath.Join(cache, "missing.jinja"))
	_, err = local.Check(nil)
	wantError(t, err, "install llama.cpp", "missing.gguf", "hf:OWNER/REPO/FILE", "missing.jinja")
	for _, name := range []string{"hf:", "hf:a/b", "hf:a/b/c.bin", "hf:a/../../c.gguf", "hf:/a/b/c.gguf", "hf:a//c.gguf"} {
		if _, err := local.Check(&local.Options{Model: name, CacheDir: cache}); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
