//go:build linux

package shell_test

import (
	"archive/zip"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/sandbox/local"
)

func TestHugeOutputTakesLittleMemory(t *testing.T) {
	if os.Getenv("SHELL_TEST_ALONE") == "" { // the peak is the process's, so it needs one to itself
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "SHELL_TEST_ALONE=1")
		out, err := cmd.CombinedOutput()
		if t.Logf("%s", out); err != nil {
			t.Fatal(err)
		}
		return
	}
	r := newRig(t, sh("echo first; yes 0123456789 | head -c 200000000; echo last"))
	r.run(t)
	r.want(t, 0, rein.CallOK, "first\n", "last\n", "200000011 bytes")
	status, _ := os.ReadFile("/proc/self/status")
	peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	if t.Logf("peak: %d KB", peak); peak > 100_000 || len(r.ends[0].Text) > 30_000 {
		t.Errorf("the model got %d bytes", len(r.ends[0].Text))
	}
}

func TestPipInstallsIntoThePrivateHomeOnceTheNetworkIsApproved(t *testing.T) {
	testenv.Program(t, "pip3")
	index := http.NewServeMux()
	index.HandleFunc("/simple/hello/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, `<!DOCTYPE html><a href="/hello-1-py3-none-any.whl">hello</a>`)
	})
	index.HandleFunc("/hello-1-py3-none-any.whl", func(w http.ResponseWriter, _ *http.Request) {
		wheel := zip.NewWriter(w)
		defer wheel.Close()
		for name, content := range map[string]string{
			"hello.py":                           "def main(): print('hello from', __file__)",
			"hello-1.dist-info/METADATA":         "Metadata-Version: 2.1\nName: hello\nVersion: 1\n",
			"hello-1.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
			"hello-1.dist-info/entry_points.txt": "[console_scripts]\nsay-hello = hello:main\n",
			"hello-1.dist-info/RECORD":           "",
		} {
			f, _ := wheel.Create(name)
			_, _ = io.WriteString(f, content)
		}
	})
	server := httptest.NewServer(index)
	defer server.Close()
	install := "PIP_CONFIG_FILE=/dev/null no_proxy='*' pip3 install --user --disable-pip-version-check --retries 0 --index-url " + server.URL + "/simple hello"

	// The system's Python is often "externally managed", and the first on PATH often is not.
	for mechanism, path := range map[string]string{local.Bubblewrap: "/usr/bin:/bin", local.Landlock: os.Getenv("PATH")} {
		t.Run(mechanism, func(t *testing.T) {
			t.Setenv("PATH", path)
			testenv.Program(t, "pip3")
			r := newRig(t, sh(install), call("shell", args{"command": install, "network": true}), sh("say-hello"))
			r.Sandbox = &local.Provider{Root: t.TempDir(), Mechanism: mechanism}
			asked := 0
			r.Approver = func(context.Context, *rein.Question) (rein.Decision, error) {
				asked++
				return rein.Decision{Approve: true}, nil
			}
			r.run(t)
			r.want(t, 0, rein.CallOK, "No matching distribution", "[exit status 1]")
			r.want(t, 1, rein.CallOK, "Successfully installed")
			r.want(t, 2, rein.CallOK, "hello from", "/home/.local/")
			if asked != 1 {
				t.Errorf("asked %d times", asked)
			}
		})
	}
}
