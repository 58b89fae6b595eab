package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"time"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/sandbox"
)

const (
	maxShells    = 8
	maxAnswer    = 64 << 20
	queryTimeout = 2 * time.Minute
)

// The statuses by which this package's scripts report a failure.
const (
	statusMissing = 70 + iota
	statusOutside
	statusSpecial
	statusLost
)

var (
	errSpecial = errors.New("it is not a regular file")
	errTooLong = fmt.Errorf("the sandbox's answer is over %d MB", maxAnswer>>20)
)

func failure(status int, out []byte) error {
	switch status {
	case 0:
		return nil
	case statusMissing:
		return fs.ErrNotExist
	case statusOutside:
		return fmt.Errorf("%w: a link leads out of the workspace", fs.ErrPermission)
	case statusSpecial:
		return errSpecial
	case statusLost:
		return sandbox.ErrLost
	}
	return fmt.Errorf("status %d in the sandbox: %s", status, clip.Clean(clip.Tail(string(bytes.TrimSpace(out)), 500)))
}

// An answer is a script's output. What runs in the sandbox is not trusted to keep it small.
type answer struct{ data []byte }

func (a *answer) Write(p []byte) (int, error) {
	if len(a.data)+len(p) > maxAnswer {
		return 0, errTooLong
	}
	a.data = append(a.data, p...)
	return len(p), nil
}

// once runs a script in a process of its own.
func (b *Box) once(ctx context.Context, script string, stdin io.Reader) ([]byte, error) {
	if b.life.Err() != nil {
		return nil, sandbox.ErrClosed
	}
	var out answer
	status, err := b.run(ctx, script, stdin, &out)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return out.data, failure(status, out.data)
}

// query runs a short script that is safe to repeat, and returns its output.
func (b *Box) query(ctx context.Context, script string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if !b.Streams || b.life.Err() != nil {
		return b.once(ctx, script, nil)
	}
	var sh *shell
	select {
	case sh = <-b.shells:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { b.shells <- sh }()
	for {
		fresh := sh == nil
		if fresh {
			sh = b.startShell()
		}
		out, status, err := sh.ask(ctx, script)
		if err == nil {
			return out, failure(status, out)
		}
		sh.stop()
		if sh = nil; fresh || ctx.Err() != nil { // a command may have killed an old one
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
}

// A shell serves one query after another, which saves the engine's start of a process.
type shell struct {
	in   *io.PipeWriter
	out  *io.PipeReader
	stop func()
}

func (b *Box) startShell() *shell {
	stdin, in := io.Pipe()
	out, stdout := io.Pipe()
	ctx, cancel := context.WithCancel(b.life)
	go func() {
		defer cancel()
		_, err := b.run(ctx, "exec sh", stdin, stdout)
		err = cmp.Or(err, errors.New("the shell that reads the sandbox's files was stopped"))
		_, _ = stdin.CloseWithError(err), stdout.CloseWithError(err)
	}()
	return &shell{in, out, func() { cancel(); _ = out.Close() }}
}

func (sh *shell) ask(ctx context.Context, script string) ([]byte, int, error) {
	defer context.AfterFunc(ctx, sh.stop)()
	const statusDigits = 3
	mark := []byte(rand.Text())
	if _, err := fmt.Fprintf(sh.in, "(%s\n) </dev/null 2>&1; printf %s%%03d $?\n", script, mark); err != nil {
		return nil, 0, err
	}
	var out answer
	for buf := make([]byte, 32<<10); ; {
		n, err := sh.out.Read(buf)
		if _, full := out.Write(buf[:n]); err != nil || full != nil {
			return nil, 0, cmp.Or(err, full)
		}
		end := max(0, len(out.data)-statusDigits)
		if data, ok := bytes.CutSuffix(out.data[:end], mark); ok {
			status, err := strconv.Atoi(string(out.data[end:]))
			return data, status, err
		}
	}
}
