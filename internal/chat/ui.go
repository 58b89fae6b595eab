package chat

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
)

const frameTime = 120 * time.Millisecond

// A ui turns keys into jobs for the link, and events into lines of the page.
type ui struct {
	*page
	link  *link
	input composer
	next  Next

	height    int
	drawn     []string // the rows of the last frame, above the cursor
	spilled   int      // rows of an old frame that are left above this one
	session   string
	files     []string
	recent    []Recent
	jobs      int    // that the link has not finished
	answering string // the question that was open when the input was begun
	hint      string // until the next key

	printing, ticking, leaving bool
	failed                     error // why the session could not be resumed
}

type (
	printed struct{}
	tick    struct{}
)

func newUI(opts *Options, l *link) *ui {
	u := &ui{page: &page{opts: opts, reply: markdown{color: opts.Color}}, link: l, files: opts.Files, next: Next{Quit: true}}
	u.fit(cmp.Or(opts.Width, 80))
	u.note(screen.Dim, opts.Greeting)
	return u
}

// fit leaves the last column free, since terminals differ in how they wrap there.
func (u *ui) fit(width int) {
	u.width = max(10, width)
	u.reply.width, u.input.width = u.width-1, u.width-3
}

func (u *ui) Init() tea.Cmd {
	if u.opts.Resumed {
		u.do(func(ctx context.Context) outcome { return outcome{err: u.link.connect(ctx, "")} })
	}
	return nil
}

// do gives the link a job, and reports whether it had room.
func (u *ui) do(j job) bool {
	if u.jobs == maxJobs {
		return false
	}
	u.jobs++
	u.link.jobs <- j
	return true
}

func (u *ui) busy() bool { return u.working || u.jobs > 0 }

func (u *ui) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmds []tea.Cmd
	if q := u.question(); u.input.empty() && q != nil {
		u.answering = q.ID
	} else if u.input.empty() {
		u.answering = ""
	}
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		u.height, u.spilled = msg.Height, u.spilled+u.spill(msg.Width)
		u.fit(msg.Width)
	case tea.KeyPressMsg:
		cmds = append(cmds, u.key(msg))
	case tea.PasteMsg:
		u.input.insert(msg.Content)
	case rein.Event:
		u.event(msg)
	case opened:
		u.session = msg.id
		u.replay(msg.history)
		if u.working { // a crash cut the run off
			u.do(u.link.resume)
		}
	case outcome:
		u.jobs--
		u.finished(msg)
	case error:
		u.note(screen.Red, msg.Error())
	case leave:
		u.leaving = true
	case printed:
		u.printing = false
	case tick:
		u.ticking = false
	}
	u.ask()
	if u.busy() && !u.ticking {
		u.ticking, cmds = true, append(cmds, tea.Tick(frameTime, func(time.Time) tea.Msg { return tick{} }))
	}
	// Commands run concurrently, so one print at a time keeps the lines in order.
	switch done := func() tea.Msg { return printed{} }; {
	case u.printing:
	case u.spilled > 0:
		wipe := ansi.CursorUp(u.spilled) + ansi.EraseScreenBelow + ansi.CursorUp(1)
		u.printing, u.spilled, cmds = true, 0, append(cmds, tea.Sequence(tea.Println(wipe), tea.ClearScreen, done))
	case u.out.Len() > 0:
		u.printing, cmds = true, append(cmds, tea.Sequence(tea.Println(u.take()), done))
	case u.leaving:
		return u, tea.Quit
	}
	return u, tea.Batch(cmds...)
}

func (u *ui) finished(out outcome) {
	if out.err != nil && u.opts.Resumed && u.session == "" {
		u.failed, u.leaving = out.err, true
	} else if out.err != nil {
		u.note(screen.Red, out.err.Error())
	}
	for _, text := range out.unsent {
		u.input.giveBack(text)
		u.answering = ""
	}
	if out.recent != nil {
		u.recent = out.recent
		u.gap()
		for i, r := range out.recent {
			u.write(screen.Plain, screen.Line(fmt.Sprintf("%d. %s", i+1, r.Summary), u.width-1))
		}
		u.write(screen.Dim, "Type /resume and a number.")
	}
}

// replay shows a session's past, and lets Up recall its messages.
func (u *ui) replay(history []rein.Event) {
	const mostLines = 300
	before := u.out.String()
	u.out.Reset()
	for _, ev := range history {
		if in, ok := ev.(*rein.InputAccepted); ok {
			u.input.remember(in.Text)
		}
		u.event(ev)
	}
	lines := strings.SplitAfter(u.out.String(), "\n")
	u.out.Reset()
	u.out.WriteString(before)
	if u.opts.Shown {
		return
	} else if len(lines) > mostLines {
		u.out.WriteString("\n" + u.row(screen.Dim, "For what came before, run rein show "+u.session) + "\n")
	}
	u.out.WriteString(strings.Join(lines[max(0, len(lines)-mostLines):], ""))
}
