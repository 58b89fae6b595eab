// Package sandboxtest is the suite that every [sandbox.Provider] passes. The
// sandbox needs a POSIX shell and the usual utilities; BusyBox is enough.
package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rein/rein/sandbox"
)

// Run tests a back end. Every provider that open returns must be able to attach
// to the sandboxes of the others, and must make private workspaces with no network.
func Run(t *testing.T, open func() sandbox.Provider) {
	t.Setenv("SANDBOXTEST_API_KEY", secret)
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"StatusAndOutputAreData", suite.status},
		{"ScriptsAndVariablesArriveWhole", suite.script},
		{"OutputStreamsAndNoneIsLost", suite.output},
		{"NoProcessOutlivesItsCommand", suite.processes},
		{"CommandsRunSideBySide", suite.concurrent},
		{"FilesRoundTrip", suite.files},
		{"WritesAreAtomicAndKeepModes", suite.writes},
		{"LinksStayInside", suite.links},
		{"AttachFindsTheFilesUntilRemove", suite.attach},
		{"TheHostIsOutOfReach", suite.confinement},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(create(t, open)) })
	}
}

const secret = "sk-sandboxtest-secret"

type suite struct {
	*testing.T
	open func() sandbox.Provider
	box  sandbox.Sandbox
}

func create(t *testing.T, open func() sandbox.Provider) suite {
	s := suite{T: t, open: open}
	return s.use(open().Create(t.Context(), "sandboxtest"))
}

// use returns the suite with another sandbox, which is removed after the test.
func (s suite) use(box sandbox.Sandbox, err error) suite {
	s.Helper()
	s.is(err, nil)
	s.box = box
	s.Cleanup(func() {
		if err := box.Remove(context.Background()); err != nil {
			s.Errorf("Remove: %v", err)
		}
	})
	return s
}

func (s suite) is(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got error %v, want %v", err, want)
	}
}

func (s suite) equal(got, want any) {
	s.Helper()
	if got != want {
		s.Fatalf("got %.500q, want %.500q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (s suite) exec(cmd sandbox.Command) (string, int, error) {
	var out strings.Builder
	cmd.Output = &out
	status, err := s.box.Exec(s.Context(), cmd)
	return out.String(), status, err
}

// sh returns the output of a script that must succeed.
func (s suite) sh(script string) string {
	s.Helper()
	out, status, err := s.exec(sandbox.Command{Script: script})
	if err != nil || status != 0 {
		s.Fatalf("%.200s: status %d, %v: %.500s", script, status, err, out)
	}
	return out
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

func (s suite) status() {
	for script, want := range map[string]string{
		"":                                   "0 ",
		"echo out; echo err >&2; exit 3":     "3 out\nerr\n",
		"pwd; cat; read line || echo $#none": "0 " + s.box.Info().Dir + "\n0none\n",
		`printf '\377\000é'`:                 "0 \xff\x00é",
		"kill -9 $$":                         "137 ",
		"no-such-program 2>/dev/null":        "127 ",
		"yes | head -n 1":                    "0 y\n",
	} {
		out, status, err := s.exec(sandbox.Command{Script: script})
		s.is(err, nil)
		s.equal(fmt.Sprint(status, " ", out), want)
	}
	s.sh(`echo home > "$HOME/kept"; echo tmp > "${TMPDIR:-/tmp}/kept"; cd /; export GONE=1`)
	s.equal(s.sh(`cat "$HOME/kept" "${TMPDIR:-/tmp}/kept"; ls -A; echo "$GONE"`), "home\ntmp\n\n")
}

func (s suite) script() {
	body := strings.Repeat("a line with 'quotes', $dollars and \\ in it\n", 20_000)
	s.equal(s.sh("cat <<'END'\n"+body+"END"), body)

	value := "it's \"$(touch x)\"\n`é` \\"
	out, _, err := s.exec(sandbox.Command{Script: `sh -c 'printf %s "$V"'; ls`, Env: map[string]string{"V": value}})
	s.is(err, nil)
	s.equal(out, value)
	for _, bad := range []sandbox.Command{{Script: "echo \x00"}, {Env: map[string]string{"A;touch x": ""}}} {
		if _, _, err := s.exec(bad); err == nil {
			s.Errorf("%+v was run", bad)
		}
	}
}

func (s suite) output() {
	// The command can end only if its first words arrive while it runs.
	total := 0
	status, err := s.box.Exec(s.Context(), sandbox.Command{
		Script: "printf go; until [ -e seen ]; do sleep 0.02; done; head -c 3000000 /dev/zero", Timeout: 30 * time.Second,
		Output: writerFunc(func(p []byte) error {
			if total += len(p); total == len(p) {
				return s.box.WriteFile(s.Context(), "seen", strings.NewReader(""), 0)
			} else if total > 2_950_000 && total-len(p) <= 2_950_000 {
				time.Sleep(600 * time.Millisecond) // the command exits meanwhile
			}
			return nil
		}),
	})
	s.is(err, nil)
	s.equal([2]int{status, total}, [2]int{0, 3_000_002})

	full := errors.New("no room")
	_, err = s.box.Exec(s.Context(), sandbox.Command{Script: "yes", Output: writerFunc(func([]byte) error { return full })})
	s.is(err, full)
}

// ticker starts children that hold the output open, ignore polite signals and
// add to the file ticks for up to a minute. Where it can be followed, one leaves
// the session and clears its environment.
const ticker = `loop='trap "" TERM HUP; i=0; while [ $((i += 1)) -lt 3000 ]; do echo >> ticks; sleep 0.02; done'
rm -f ticks; sh -c "$loop" &
[ -e /proc/self/limits ] && { env -i PATH="$PATH" setsid sh -c "$loop" & }
until [ -s ticks ]; do sleep 0.01; done; sleep 0.05; echo started
`

func (s suite) still() {
	s.Helper()
	s.sh(`before=$(wc -c < ticks); sleep 0.15; [ "$before" = "$(wc -c < ticks)" ]`)
}

func (s suite) processes() {
	s.equal(s.sh(ticker), "started\n")
	s.still()

	var out string
	var err error
	for timeout := time.Second; out == "" && timeout < time.Minute; timeout *= 2 { // on a slow machine it may come before the start
		out, _, err = s.exec(sandbox.Command{Script: ticker + "sleep 60", Timeout: timeout})
		s.is(err, sandbox.ErrTimeout)
	}
	s.equal(out, "started\n")
	s.still()

	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	_, err = s.box.Exec(ctx, sandbox.Command{Script: ticker + "sleep 60", Output: writerFunc(func([]byte) error { cancel(); return nil })})
	s.is(err, context.Canceled)
	s.still()

	closed := make(chan error, 1)
	_, err = s.box.Exec(s.Context(), sandbox.Command{Script: ticker + "sleep 60", Output: writerFunc(func([]byte) error {
		go func() { closed <- s.box.Close(s.Context()) }()
		return nil
	})})
	s.is(err, sandbox.ErrClosed)
	s.is(<-closed, nil)
	_, _, err = s.exec(sandbox.Command{})
	s.is(err, sandbox.ErrClosed)
	s.use(s.open().Attach(s.Context(), s.box.Info().Handle)).still()
}

func (s suite) concurrent() {
	var group sync.WaitGroup
	for i := range 4 {
		// Each waits for the one before it to end, and must survive that end.
		script := fmt.Sprintf("touch on%d; until [ -e on3 ] && [ %[1]d = 0 -o -e off%d ]; do sleep 0.02; done; sleep 0.1; touch off%[1]d; echo %[1]d", i, i-1)
		group.Go(func() {
			if out, status, err := s.exec(sandbox.Command{Script: script, Timeout: 30 * time.Second}); out != fmt.Sprintln(i) || status != 0 || err != nil {
				s.Errorf("command %d: %q, %d, %v", i, out, status, err)
			}
		})
	}
	group.Wait()
}

func (s suite) attach() {
	info := s.box.Info()
	s.equal(info.Handle != "" && info.Location != "" && info.Mechanism != "" && !info.Borrowed, true)
	s.sh("echo kept > file; mkdir -p locked/deep; touch locked/deep/file; chmod 500 locked/deep; chmod 0 locked")
	s.is(s.box.Close(s.Context()), nil)
	s.is(s.box.Close(s.Context()), nil)

	again := s.use(s.open().Attach(s.Context(), info.Handle))
	s.equal(again.read("file")+again.sh("cat file"), "kept\nkept\n")
	s.equal(again.box.Info(), s.box.Info())
	s.is(again.box.Remove(s.Context()), nil)
	_, err := s.open().Attach(s.Context(), info.Handle)
	s.is(err, sandbox.ErrLost)
	for _, handle := range []string{"", ".", "/", "../..", s.TempDir()} {
		if _, err := s.open().Attach(s.Context(), handle); err == nil {
			s.Errorf("attached to %q", handle)
		}
	}
}
