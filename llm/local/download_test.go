package local_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"

	"github.com/rein/rein/llm/local"
)

// A hub redirects to storage under another host name, as Hugging Face does.
type hub struct {
	t    *testing.T
	opts *local.Options

	mu      sync.Mutex
	data    []byte
	offsets []int // where each request to the storage started
}

// newHub passes each request to the storage to serve, with its number and offset.
func newHub(t *testing.T, serve func(h *hub, w http.ResponseWriter, r *http.Request, n, offset int)) *hub {
	h := &hub{t: t, data: make([]byte, 200_000), opts: &local.Options{Model: "hf:owner/repo/q4/model.gguf", CacheDir: t.TempDir(), Server: os.Args[0]}}
	_, _ = rand.NewChaCha8([32]byte{}).Read(h.data)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the hub's token reached the storage")
		}
		offset, _ := strconv.Atoi(strings.Trim(r.Header.Get("Range"), "bytes=-"))
		h.mu.Lock()
		n := len(h.offsets)
		h.offsets = append(h.offsets, offset)
		h.mu.Unlock()
		serve(h, w, r, n, offset)
	}))
	t.Cleanup(storage.Close)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer secret":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/owner/repo/resolve/main/portal.gguf":
			_, _ = fmt.Fprint(w, "<html>Sign in to this network</html>")
		case r.URL.Path == "/owner/repo/resolve/main/moved.gguf":
			http.Redirect(w, r, "q4/model.gguf", http.StatusTemporaryRedirect)
		case r.URL.Path != "/owner/repo/resolve/main/q4/model.gguf":
			w.WriteHeader(http.StatusNotFound)
		default:
			w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(h.file())))
			w.Header().Set("X-Linked-Size", strconv.Itoa(len(h.file())))
			http.Redirect(w, r, strings.Replace(storage.URL, "127.0.0.1", "localhost", 1), http.StatusFound)
		}
	}))
	t.Cleanup(front.Close)
	t.Setenv("HF_ENDPOINT", front.URL+"/")
	t.Setenv("HF_TOKEN", "secret\r\n")
	return h
}

func (h *hub) file() []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.data
}

func (h *hub) whole(w http.ResponseWriter, r *http.Request, _, _ int) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(h.file()))
}

// some promises the rest of the file, and sends n bytes of it.
func (h *hub) some(w http.ResponseWriter, offset, n int) {
	rest := h.file()[offset:]
	w.Header().Set("Content-Length", strconv.Itoa(len(rest)))
	if offset > 0 {
		w.WriteHeader(http.StatusPartialContent)
	}
	_, _ = w.Write(rest[:min(n, len(rest))])
	_ = http.NewResponseController(w).Flush()
}

func (h *hub) partials() []string {
	return must(filepath.Glob(must(local.Check(h.opts)).Path + ".*.part"))
}

func (h *hub) wantFetched(offsets ...int) {
	h.t.Helper()
	if got, err := os.ReadFile(must(local.Check(h.opts)).Path); err != nil || !bytes.Equal(got, h.file()) {
		h.t.Errorf("the file has %d other bytes: %v", len(got), err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Equal(h.offsets, offsets) {
		h.t.Errorf("requests started at %v, want %v", h.offsets, offsets)
	}
}

func TestModelIsDownloadedOnceWithProgress(t *testing.T) {
	h := newHub(t, (*hub).whole)
	var seen []local.Progress
	h.opts.Progress = func(p local.Progress) { seen = append(seen, p) }
	if must(local.Check(h.opts)).Downloaded {
		t.Error("downloaded before the start")
	}
	start(t, h.opts)
	if len(seen) < 2 || slices.Index(seen, local.Progress{File: "model.gguf", Done: 200_000, Total: 200_000}) != len(seen)-1 {
		t.Errorf("progress was %v", seen)
	}
	t.Setenv("HF_TOKEN", "") // the hub would now refuse
	start(t, h.opts)
	h.wantFetched(0)
	if left := h.partials(); left != nil {
		t.Errorf("left behind: %v", left)
	}
}

func TestARenamedFileIsFollowed(t *testing.T) {
	h := newHub(t, (*hub).whole)
	h.opts.Model = "hf:owner/repo/moved.gguf"
	start(t, h.opts)
	h.wantFetched(0)
}

func TestDownloadGoesOnAfterEachCut(t *testing.T) {
	h := newHub(t, func(h *hub, w http.ResponseWriter, _ *http.Request, n, offset int) {
		if n == 2 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		h.some(w, offset, 30_000)
	})
	start(t, h.opts)
	h.wantFetched(0, 30_000, 60_000, 60_000, 90_000, 120_000, 150_000, 180_000)
}

func TestMirrorThatIgnoresRangesGivesTheRightFile(t *testing.T) {
	h := newHub(t, func(h *hub, w http.ResponseWriter, _ *http.Request, n, _ int) { h.some(w, 0, 1000+n*200_000) })
	start(t, h.opts)
	h.wantFetched(0, 1000)
}

// stuckAtFirst sends 1000 bytes and then nothing, and is sound from then on.
func stuckAtFirst(h *hub, w http.ResponseWriter, r *http.Request, n, offset int) {
	if n > 0 {
		h.whole(w, r, n, offset)
		return
	}
	h.some(w, 0, 1000)
	<-r.Context().Done()
}

func (h *hub) interrupt() {
	ctx, cancel := context.WithCancel(h.t.Context())
	defer cancel()
	opts := *h.opts
	opts.Progress = func(local.Progress) { cancel() }
	if _, err := local.Start(ctx, &opts); !errors.Is(err, context.Canceled) || must(local.Check(h.opts)).Downloaded {
		h.t.Fatalf("an interrupted download gave %v", err)
	}
}

func TestCancelledDownloadIsResumed(t *testing.T) {
	h := newHub(t, stuckAtFirst)
	h.interrupt()
	start(t, h.opts)
	h.wantFetched(0, 1000)
}

func TestNewVersionIsNotJoinedToTheOld(t *testing.T) {
	h := newHub(t, stuckAtFirst)
	h.interrupt()
	h.mu.Lock()
	h.data = h.data[5:]
	h.mu.Unlock()
	start(t, h.opts)
	h.wantFetched(0, 0)
}

func TestWrongChecksumIsThrownAway(t *testing.T) {
	h := newHub(t, func(h *hub, w http.ResponseWriter, r *http.Request, n, offset int) {
		if n == 0 {
			_, _ = w.Write(make([]byte, 200_000))
			return
		}
		h.whole(w, r, n, offset)
	})
	_, err := local.Start(t.Context(), h.opts)
	wantError(t, err, h.opts.Model, "SHA-256", "try again", "REIN_LOCAL_MODEL")
	if must(local.Check(h.opts)).Downloaded || h.partials() != nil {
		t.Error("the bad file was kept")
	}
	start(t, h.opts)
	h.wantFetched(0, 0)
}

func TestTwoProcessesShareOneDownload(t *testing.T) {
	release := make(chan struct{})
	h := newHub(t, func(h *hub, w http.ResponseWriter, r *http.Request, _, _ int) {
		h.some(w, 0, 1000)
		select {
		case <-release:
			_, _ = w.Write(h.file()[1000:])
		case <-r.Context().Done():
		}
	})
	_, first := owner(t, h.opts)
	_, second := owner(t, h.opts)
	awaitLine(t, first, "progress")
	awaitLine(t, second, "progress")
	close(release)
	if awaitLine(t, first, "http") == awaitLine(t, second, "http") {
		t.Error("two servers have one address")
	}
	h.wantFetched(0)
}

func TestKilledProcessLeavesItsDownloadToTheNext(t *testing.T) {
	h := newHub(t, stuckAtFirst)
	cmd, out := owner(t, h.opts)
	awaitLine(t, out, "progress")
	h.opts.Progress = func(local.Progress) { _ = cmd.Process.Kill() }
	start(t, h.opts)
	h.wantFetched(0, 1000)
}

func TestDownloadThatGetsNowhereEnds(t *testing.T) {
	h := newHub(t, func(h *hub, w http.ResponseWriter, _ *http.Request, _, _ int) { h.some(w, 0, 1000) })
	_, err := local.Start(t.Context(), h.opts)
	wantError(t, err, "1000 of 200000 bytes are kept", "REIN_LOCAL_MODEL")
}

func TestHubFailuresSayWhatToDo(t *testing.T) {
	h := newHub(t, (*hub).whole)
	fails := func(file string, words ...string) {
		t.Helper()
		h.opts.Model = "hf:owner/repo/" + file
		_, err := local.Start(t.Context(), h.opts)
		wantError(t, err, append(words, "/resolve/main/"+file+" as "+must(local.Check(h.opts)).Path, "REIN_LOCAL_MODEL")...)
	}
	fails("typo.gguf", "404", "check the name")
	fails("portal.gguf", "no size and SHA-256")
	t.Setenv("HF_TOKEN", "")
	fails("gated.gguf", "401", "HF_TOKEN")
	mute := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer mute.Close()
	t.Setenv("HF_ENDPOINT", mute.URL)
	fails("offline.gguf", "check the connection")
	t.Setenv("HF_ENDPOINT", "mirror.test")
	_, err := local.Start(t.Context(), h.opts)
	wantError(t, err, "HF_ENDPOINT is not a URL")
}

// A silentHub describes a file and never sends it. As HTTP/2 does, it reports a
// request's end without the cause.
type silentHub struct{}

func (silentHub) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodHead {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Header: http.Header{"Etag": {strings.Repeat("0", 64)}, "Content-Length": {"9"}}}, nil
	}
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestSilenceEndsADownloadAndIsNamed(t *testing.T) {
	defer func(usual http.RoundTripper) { http.DefaultTransport = usual }(http.DefaultTransport)
	http.DefaultTransport = silentHub{}
	opts := newHub(t, nil).opts
	synctest.Test(t, func(t *testing.T) {
		_, err := local.Start(t.Context(), opts)
		if wantError(t, err, "the hub sent nothing for 1m"); errors.Is(err, context.Canceled) {
			t.Errorf("%v looks like the caller's doing", err)
		}
		frozen := flock.New(must(local.Check(opts)).Path + ".lock")
		defer frozen.Close()
		must(frozen.TryLock())
		_, err = local.Start(t.Context(), opts)
		wantError(t, err, "another process holds")
	})
}
