package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/term"

	"github.com/rein/rein/internal/screen"
)

// stdout remembers a write that failed, so that no subcommand exits with 0 when its output is lost.
type stdout struct{ failed atomic.Pointer[error] }

func (s *stdout) Write(p []byte) (int, error) {
	n, err := os.Stdout.Write(p)
	if err != nil {
		s.failed.CompareAndSwap(nil, &err)
	}
	return n, err
}

func (s *stdout) failure() error { return *cmp.Or(s.failed.Load(), new(error)) }

func (s *stdout) transcript() *screen.Transcript {
	t := transcript(os.Stdout)
	t.Out = s
	return t
}

// transcript returns a writer of events that suits where f leads.
func transcript(f *os.File) *screen.Transcript {
	t := &screen.Transcript{Out: f, Live: isTerminal(f) && os.Getenv("TERM") != "dumb"}
	if t.Live {
		t.Color = os.Getenv("NO_COLOR") == ""
		t.Width, _, _ = term.GetSize(int(f.Fd()))
	}
	return t
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func (a *app) printJSON(value any) { writeJSON(&a.out, value) }

func writeJSON(w io.Writer, value any) {
	out := json.NewEncoder(w)
	out.SetEscapeHTML(false)
	_ = out.Encode(value) // stdout keeps the error
}

// printID names a session that was just made.
func (a *app) printID(id string) {
	if a.json {
		a.printJSON(map[string]string{"type": "session", "id": id, "session": id})
	} else {
		fmt.Fprintln(&a.out, id)
	}
}
