// Package remote builds a sandbox from one ability: running a script on another
// Linux machine. It needs only a POSIX shell and the utilities of BusyBox there.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rein/rein/internal/shellword"
	"github.com/rein/rein/sandbox"
	"github.com/rein/rein/sandbox/internal/command"
)

// Run runs a script with sh, sends its stdout and stderr to out, and returns its
// status. It returns when ctx ends, though the script may go on. stdin may be nil.
type Run func(ctx context.Context, script string, stdin io.Reader, out io.Writer) (int, error)

// A Box is a [sandbox.Sandbox] but for Remove. Make one with [New].
type Box struct {
	// Facts is what Info returns. Its Dir must be free of links.
	Facts sandbox.Info
	// Streams says that stdin reaches a script while it runs, so that one shell
	// can serve many file operations.
	Streams bool

	run      Run
	env      map[string]string
	commands command.Group
	family   uint64 // the leading digits of its commands' marks
	count    atomic.Uint64
	shells   chan *shell // idle ones, and nil for each that may yet be started
	life     context.Context
	end      context.CancelFunc
}

const (
	familySize = 1e9
	// patience bounds a step that should be quick, such as stopping a command.
	patience = 30 * time.Second
)

// New returns a box whose commands get the named variables of this process.
func New(run Run, variables []string) *Box {
	b := &Box{run: run, family: command.NewMark() / familySize, shells: make(chan *shell, maxShells), env: map[string]string{
		"TERM": "dumb", "PIP_BREAK_SYSTEM_PACKAGES": "1", "TAR_OPTIONS": "--no-same-owner",
	}}
	b.life, b.end = context.WithCancel(context.Background())
	for range maxShells {
		b.shells <- nil
	}
	for _, name := range variables {
		if value, ok := os.LookupEnv(name); ok {
			b.env[name] = value
		}
	}
	return b
}

// Info returns Facts.
func (b *Box) Info() sandbox.Info { return b.Facts }

// Used reports whether a command was run.
func (b *Box) Used() bool { return b.count.Load() > 0 }

// SweepAll returns a script that kills the processes of all this box's commands.
func (b *Box) SweepAll() string { return fmt.Sprintf("%ssweep '%d[0-9]*'", command.Sweep, b.family) }

// Prepare makes the workspace if asked to, and sets Dir to its real path. dir is a shell word.
func (b *Box) Prepare(ctx context.Context, dir string, create bool) error {
	script := `for p in cat dd find grep readlink stat timeout base64; do command -v $p >/dev/null || { echo "it lacks the program $p"; exit 1; }; done
		mkdir -p "$HOME"; `
	if create {
		script += "mkdir -p " + dir + " || exit 1; "
	}
	out, err := b.query(ctx, fmt.Sprintf("%scd %s || exit %d; pwd -P", script, dir, statusLost))
	if b.Facts.Dir = strings.TrimSuffix(string(out), "\n"); err == nil && !path.IsAbs(b.Facts.Dir) {
		err = fmt.Errorf("the sandbox's shell gave %.200q for the workspace's path: check its start-up files", out)
	}
	return err
}

// wrapper marks a command's processes (shells differ on the flag), and kills them
// when it ends. Its own timeout is for when this program is no longer there.
const wrapper = `exec 2>/dev/null
(
	ulimit -x %[1]d || ulimit -w %[1]d || { echo "this shell can't set the limit on file locks, by which Rein finds a command's processes"; exit 126; }
	exec 2>&1
	cd %[2]s || exit 126
	export PATH="$HOME/.local/bin:$PATH"
	exec timeout -s KILL %[3]d "$(command -v bash || echo sh)" -c %[4]s
)
status=$?
sweep %[1]d
exit $status`

// Exec runs a command.
func (b *Box) Exec(ctx context.Context, cmd sandbox.Command) (int, error) {
	if cmd.Network && !b.Facts.Network {
		return -1, sandbox.ErrNetwork
	}
	env := maps.Clone(b.env)
	maps.Copy(env, cmd.Env)
	cmd.Env = env
	return b.commands.Run(ctx, cmd, func(ctx context.Context, input string, out io.Writer) (int, error) {
		mark := b.family*familySize + b.count.Add(1)%familySize
		seconds := int64((cmp.Or(cmd.Timeout, sandbox.DefaultTimeout)).Seconds() + patience.Seconds())
		script := command.Sweep + fmt.Sprintf(wrapper, mark, shellword.Quote(b.Facts.Dir), seconds, shellword.Quote(command.Boot))

		// The command is followed past ctx, to keep its last output and to see it die.
		follow, giveUp := context.WithCancel(context.WithoutCancel(ctx))
		defer giveUp()
		sweep := func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
			defer cancel()
			_, _ = b.run(ctx, fmt.Sprint(command.Sweep, "sweep ", mark), nil, io.Discard)
		}
		swept := make(chan struct{})
		stop := context.AfterFunc(ctx, func() {
			defer close(swept)
			defer time.AfterFunc(patience, giveUp).Stop()
			for follow.Err() == nil { // the first round may come before the command's start
				sweep()
				select {
				case <-follow.Done():
				case <-time.After(200 * time.Millisecond):
				}
			}
		})
		status, err := b.run(follow, script, strings.NewReader(input), out)
		if giveUp(); !stop() {
			<-swept
			return -1, ctx.Err()
		}
		if err != nil && !errors.Is(err, sandbox.ErrLost) {
			sweep() // a dropped connection does not stop it
		}
		return status, err
	})
}

// Close stops the commands and the shells.
func (b *Box) Close(ctx context.Context) error {
	defer b.end()
	return b.commands.Close(ctx)
}
