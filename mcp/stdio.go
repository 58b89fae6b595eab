package mcp

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/internal/proctree"
)

// inherited are the variables that a server gets without asking. None holds a secret.
const inherited = `PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LC_ALL LC_CTYPE
	SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS
	APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMFILES
	SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE`

// grace is how long a server has to obey each request to stop.
const grace = 2 * time.Second

// A process is a running server as a transport. Unlike the SDK's, it ends the
// server's children too, and puts up with a banner or a log line on stdout.
type process struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *io.PipeReader
	limit  io.LimitedReader // of stdout, for each message
	lines  *bufio.Reader    // a Scanner would search a long line again at every read
	exited chan struct{}
	end    func() // ends the server and its children

	writing sync.Mutex
	closing sync.Once
	log     output
}

// output keeps the end of what a server prints besides its messages.
type output struct {
	mu   sync.Mutex
	tail string
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tail = clip.Tail(o.tail+string(p), 4000)
	return len(p), nil
}

func start(s *Server, onExit func()) (_ *process, err error) {
	cmd := exec.Command(s.Command, s.Args...)
	cmd.Dir, cmd.Env = s.Dir, []string{}
	for name := range strings.FieldsSeq(inherited) {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	for name, value := range s.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	proctree.Isolate(cmd)

	stdout, sink := io.Pipe()
	p := &process{cmd: cmd, stdout: stdout, limit: io.LimitedReader{R: stdout}, exited: make(chan struct{})}
	p.lines = bufio.NewReader(&p.limit)
	// A child that holds the pipes must not hide the server's death.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = sink, &p.log, 500*time.Millisecond
	if _, err := os.Stat(s.Dir); s.Dir != "" && err != nil {
		return nil, fmt.Errorf("its folder: %w", err) // Start would blame the command
	}
	if p.stdin, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%w: install the program or give its full path, with its arguments apart from it", err)
	}
	if p.end, err = proctree.Tie(cmd, proctree.Ending{Grace: grace, Path: os.Getenv("PATH")}); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // explain reads the state
		onExit()
		close(p.exited)
		_ = sink.Close()
		p.end()
	}()
	return p, nil
}

func (p *process) Connect(context.Context) (sdk.Connection, error) { return p, nil }

func (p *process) SessionID() string { return "" }

func (p *process) Read(context.Context) (jsonrpc.Message, error) {
	for {
		p.limit.N = maxMessageBytes
		line, _ := p.lines.ReadBytes('\n') // an error ends the line, and the next is empty
		if p.limit.N == 0 {
			return nil, fmt.Errorf("it sent a message of over %d MB", maxMessageBytes>>20)
		} else if len(line) == 0 {
			return nil, io.EOF
		} else if message, err := jsonrpc.DecodeMessage(line); err == nil {
			return message, nil
		}
		fmt.Fprintf(&p.log, "%s\n", bytes.TrimRight(line, "\r\n"))
	}
}

func (p *process) Write(ctx context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	// A server that has stopped reading holds up the write, but not the caller.
	written := make(chan error, 1)
	go func() {
		p.writing.Lock()
		defer p.writing.Unlock()
		err := ctx.Err()
		if err == nil {
			_, err = p.stdin.Write(append(line, '\n'))
		}
		written <- err
	}()
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close closes the server's stdin, ends what remains of its processes, and reaps it.
func (p *process) Close() error {
	p.closing.Do(func() {
		_, _ = p.stdin.Close(), p.stdout.Close()
		p.wait(grace)
		p.end()
		p.wait(grace)
	})
	return nil
}

func (p *process) wait(limit time.Duration) (exited bool) {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// explain adds how the server ended and what it printed.
func (p *process) explain(err error) error {
	if p.wait(time.Second) && p.cmd.ProcessState != nil {
		err = fmt.Errorf("%w; %s ended with %v", err, p.cmd.Args[0], p.cmd.ProcessState)
	}
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	if text := strings.TrimSpace(p.log.tail); text != "" {
		return fmt.Errorf("%w. It printed:\n%s", err, clip.Clean(text))
	}
	return err
}
