package e2b_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rein/rein/sandbox/e2b"
	"github.com/rein/rein/sandbox/internal/enginetest"
)

const key = "e2b_0123abcd"

// A fake is E2B's control plane and envd. Its machines are containers on a private
// engine. Like envd, it lets a process run on when its connection is closed.
type fake struct {
	engine *enginetest.Engine
	url    string

	mu       sync.Mutex
	machines map[string]*machine
	before   func(w http.ResponseWriter, r *http.Request) (answered bool)
}

type machine struct {
	TemplateID string            `json:"templateID"`
	Timeout    int               `json:"timeout"`
	Metadata   map[string]string `json:"metadata"`
	AutoPause  bool              `json:"autoPause"`
	Internet   *bool             `json:"allow_internet_access"`
	Network    struct {
		Public *bool `json:"allowPublicTraffic"`
	} `json:"network"`

	id      string
	expires time.Time
	timely  int  // the renewals that came before it expired
	running bool // only a test or a request pauses it, so that a slow test does not
}

func newFake(t testing.TB) *fake {
	f := &fake{engine: enginetest.Start(t), machines: map[string]*machine{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v2/sandboxes", f.create)
	for _, route := range []string{"GET /sandboxes/{id}", "DELETE /sandboxes/{id}", "POST /sandboxes/{id}/timeout", "POST /sandboxes/{id}/pause", "POST /v2/sandboxes/{id}/connect"} {
		mux.HandleFunc(route, f.manage)
	}
	mux.HandleFunc("POST /files", f.envd(f.upload))
	mux.HandleFunc("POST /process.Process/Start", f.envd(f.start))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		before := f.before
		f.mu.Unlock()
		if strings.Contains(r.URL.Path, "/sandboxes") != (r.Header.Get("X-API-Key") == key) { // envd must not get the key
			refuse(w, http.StatusUnauthorized, "Invalid API key "+r.Header.Get("X-API-Key"))
		} else if before == nil || !before(w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

func (f *fake) provider() *e2b.Provider {
	return &e2b.Provider{APIKey: key, APIURL: f.url, SandboxURL: f.url}
}

func (f *fake) docker(args ...string) *exec.Cmd {
	return f.engine.Command(context.Background(), "docker", args...)
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func refuse(w http.ResponseWriter, status int, message string) {
	reply(w, status, map[string]any{"code": status, "message": message})
}

func (m *machine) describe() map[string]any {
	return map[string]any{
		"sandboxID": m.id, "templateID": m.TemplateID, "envdVersion": "0.6.13", "envdAccessToken": "token-" + m.id, "domain": nil,
		"metadata": m.Metadata, "endAt": m.expires, "state": map[bool]string{true: "running", false: "paused"}[m.running],
	}
}

func (f *fake) create(w http.ResponseWriter, r *http.Request) {
	m, body := &machine{}, json.NewDecoder(r.Body)
	if body.DisallowUnknownFields(); body.Decode(m) != nil || m.Timeout == 0 {
		refuse(w, http.StatusBadRequest, "bad body")
		return
	} else if m.TemplateID != "base" {
		refuse(w, http.StatusNotFound, "template '"+m.TemplateID+"' not found")
		return
	}
	id, err := f.docker("run", "-d", "--network=none", "-e", "HOME=/home/user", enginetest.GNU, "sh", "-c",
		"echo 'echo Welcome; export FROM_PROFILE=yes' > /etc/profile; while :; do sleep 60; done").Output()
	if err != nil {
		refuse(w, http.StatusInternalServerError, err.Error())
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	m.id, m.running, m.expires = string(id[:20]), true, time.Now().Add(time.Duration(m.Timeout)*time.Second)
	f.machines[m.id] = m
	reply(w, http.StatusCreated, m.describe())
}

func (f *fake) manage(w http.ResponseWriter, r *http.Request) {
	var body struct{ Timeout time.Duration }
	_ = json.NewDecoder(r.Body).Decode(&body)
	until, action := time.Now().Add(body.Timeout*time.Second), r.Pattern[strings.LastIndex(r.Pattern, "}")+1:]
	f.mu.Lock()
	defer f.mu.Unlock()
	switch m := f.machines[r.PathValue("id")]; {
	case m == nil, !m.running && (!m.AutoPause || action == "/timeout"):
		refuse(w, http.StatusNotFound, "sandbox not found")
	case r.Method == http.MethodDelete:
		delete(f.machines, m.id)
		_ = f.docker("rm", "-f", m.id).Run()
		w.WriteHeader(http.StatusNoContent)
	case action == "/pause" && !m.running:
		refuse(w, http.StatusConflict, "already paused")
	case action == "/pause", action == "/timeout":
		if m.running = action == "/timeout"; m.running && time.Now().Before(m.expires) {
			m.timely++
		}
		m.expires = until
		w.WriteHeader(http.StatusNoContent)
	default:
		if action == "/connect" && until.After(m.expires) {
			m.running, m.expires = true, until
		}
		reply(w, http.StatusOK, m.describe())
	}
}

func (f *fake) envd(serve func(w http.ResponseWriter, r *http.Request, id string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get("E2b-Sandbox-Id")
		if m := f.look(id); !m.running || r.Header.Get("E2b-Sandbox-Port") != "49983" {
			refuse(w, http.StatusBadGateway, "The sandbox was not found")
		} else if r.Header.Get("X-Access-Token") != "token-"+id {
			refuse(w, http.StatusUnauthorized, "unauthorized access")
		} else {
			serve(w, r, id)
		}
	}
}

func (f *fake) look(id string) *machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.machines[id]; m != nil {
		return new(*m)
	}
	return &machine{}
}

func (f *fake) upload(w http.ResponseWriter, r *http.Request, id string) {
	path := r.URL.Query().Get("path")
	file, _, err := r.FormFile("file")
	if err == nil {
		cmd := f.docker("exec", "-i", id, "sh", "-c", `cat > "$0"`, path)
		cmd.Stdin = file
		err = cmd.Run()
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	reply(w, http.StatusOK, []map[string]string{{"name": path[strings.LastIndex(path, "/")+1:], "path": path, "type": "file"}})
}

func frame(flags byte, message string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func (f *fake) start(w http.ResponseWriter, r *http.Request, id string) {
	var request struct {
		Stdin   *bool
		Process struct {
			Cmd  string
			Args []string
		}
	}
	body, _ := io.ReadAll(r.Body)
	if len(body) < 5 || !bytes.Equal(body, frame(0, string(body[5:]))) || json.Unmarshal(body[5:], &request) != nil || request.Stdin == nil || *request.Stdin ||
		r.Header.Get("Content-Type") != "application/connect+json" || r.Header.Get("Connect-Protocol-Version") != "1" {
		reply(w, http.StatusBadRequest, map[string]string{"code": "invalid_argument", "message": "bad request"})
		return
	}
	w.Header().Set("Content-Type", "application/connect+json")
	var mu sync.Mutex
	event := func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = w.Write(frame(0, `{"event":{`+fmt.Sprintf(format, args...)+`}}`))
		_ = http.NewResponseController(w).Flush()
	}
	data := func(name string) io.Writer {
		return writerFunc(func(p []byte) { text, _ := json.Marshal(p); event(`"data":{%q:%s}`, name, text) })
	}
	cmd := f.docker(append([]string{"exec", id, request.Process.Cmd}, request.Process.Args...)...)
	cmd.Stdout, cmd.Stderr = data("stdout"), data("stderr")
	event(`"start":{"pid":7}`)
	event(`"keepalive":{}`)
	if exit, failed := errors.AsType[*exec.ExitError](cmd.Run()); failed {
		event(`"end":{"exitCode":%d,"exited":true,"status":"%v","error":"%[2]v"}`, exit.ExitCode(), exit)
	} else {
		event(`"end":{"exited":true,"status":"exit status 0"}`)
	}
	_, _ = w.Write(frame(2, "{}"))
}
