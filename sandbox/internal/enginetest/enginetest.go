// Package enginetest starts a private Docker engine for a test. The engine has
// namespaces of its own, so it leaves the machine's network alone, and its images
// are made from the machine's programs, so nothing is pulled.
package enginetest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rein/rein/internal/testenv"
)

// The images that an engine has.
const (
	BusyBox = "rein-test-busybox"
	// GNU has Debian's dash, bash and utilities, and BusyBox for the rest.
	GNU = "rein-test-gnu"
)

const daemon = `for d in /run /opt /etc/docker; do [ ! -d $d ] || mount -t tmpfs tmpfs $d; done
busybox ip link set lo up
exec dockerd -H "unix://$D/sock" --data-root "$D/data" --exec-root "$D/exec" --pidfile "$D/pid" --shutdown-timeout 1 \
	--iptables=false --ip6tables=false --bridge=none --ip-forward=false --ip-masq=false --cgroup-parent=reintest > "$D/log" 2>&1`

const images = `mkdir -p "$D/image/bin" "$D/image/etc"; cd "$D/image"; mkdir -m 1777 tmp; cp "$(command -v busybox)" bin
for p in $(busybox --list); do [ -e "bin/$p" ] || ln -s busybox "bin/$p"; done
tar c . | docker import - ` + BusyBox + `
for p in sh bash base64 cat chmod dd env find grep head mkdir mv readlink rm setsid sleep stat tail timeout; do
	rm -f bin/$p; cp /usr/bin/$p bin
	for lib in $(ldd /usr/bin/$p | grep -o '/[^ ]*'); do [ -e ".$lib" ] || cp --parents "$lib" .; done
done
tar c . | docker import - ` + GNU

// An Engine runs until its test ends.
type Engine struct {
	// Host is its address.
	Host string
	t    testing.TB
	dir  string
}

// Start starts an engine. It needs root on Linux.
func Start(t testing.TB) *Engine {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		testenv.Missing(t, "a private Docker engine needs root on Linux")
	}
	for _, name := range []string{"dockerd", "docker", "busybox", "unshare"} {
		testenv.Program(t, name)
	}
	dir, err := os.MkdirTemp("", "engine") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	e := &Engine{Host: "unix://" + dir + "/sock", t: t, dir: dir}
	ctx, stop := context.WithCancel(context.Background())
	cmd := e.Command(ctx, "unshare", "--net", "--mount", "sh", "-ec", daemon)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 30*time.Second
	t.Cleanup(func() {
		stop()
		_, _ = cmd.Wait(), os.RemoveAll(dir)
	})
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for start := time.Now(); e.Command(ctx, "docker", "version").Run() != nil; time.Sleep(100 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			log, _ := os.ReadFile(filepath.Join(dir, "log"))
			testenv.Missing(t, "the Docker engine did not start:\n%s", log)
		}
	}
	e.Sh(images)
	return e
}

// Command returns a command whose docker speaks to this engine and no other.
func (e *Engine) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "D=" + e.dir, "HOME=" + e.dir, "DOCKER_HOST=" + e.Host}
	return cmd
}

// Sh returns the trimmed output of a script that must succeed.
func (e *Engine) Sh(script string) string {
	e.t.Helper()
	out, err := e.Command(context.Background(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		e.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}
