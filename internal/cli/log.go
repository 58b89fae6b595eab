package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
)

// logConfig sends the agent's log to stderr.
type logConfig struct{ level, format string }

func (l *logConfig) flags(set *pflag.FlagSet) {
	set.StringVar(&l.level, "log-level", "", "log to stderr, in place of progress, at `LEVEL`: trace, debug, info, warn or error")
	set.StringVar(&l.format, "log-format", "", "log to stderr in `FORMAT`: pretty or json")
	mark(set, once, "log-level", "log-format")
}

func (l *logConfig) on() bool { return l.level != "" || l.format != "" }

func (l *logConfig) apply(_ context.Context, _ *app, agent *rein.Agent) error {
	if !l.on() {
		return nil
	}
	handler, err := l.handler()
	if err == nil {
		agent.Logger = slog.New(handler)
	}
	return err
}

func (l *logConfig) handler() (slog.Handler, error) {
	levels := map[string]slog.Level{"trace": rein.LevelTrace, "debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
	level, ok := levels[strings.ToLower(cmp.Or(l.level, "info"))]
	if !ok {
		return nil, fmt.Errorf("--log-level is %q, and must be trace, debug, info, warn or error", l.level)
	}
	secrets, isJSON := secretsInEnv(), strings.EqualFold(l.format, "json")
	opts := &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		switch {
		case !isJSON && slices.Contains([]string{slog.TimeKey, slog.LevelKey, slog.MessageKey, "agent", "depth", "run"}, attr.Key):
			return slog.Attr{}
		case attr.Value.Kind() == slog.KindString:
			return slog.String(attr.Key, secrets.Replace(attr.Value.String()))
		case attr.Key == slog.LevelKey && attr.Value.Any() == rein.LevelTrace:
			return slog.String(attr.Key, "TRACE")
		}
		return attr
	}}
	if isJSON {
		return slog.NewJSONHandler(escapedJSON{}, opts), nil
	} else if l.format != "" && !strings.EqualFold(l.format, "pretty") {
		return nil, fmt.Errorf("--log-format is %q, and must be pretty or json", l.format)
	}
	out := &prettyOutput{to: transcript(os.Stderr)}
	return pretty{slog.NewTextHandler(&out.fields, opts), out}, nil
}

// secretsInEnv masks the keys that this process has, in case a task or a tool repeats one.
func secretsInEnv() *strings.Replacer {
	var values, pairs []string
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		kind := name[strings.LastIndexByte(name, '_')+1:]
		if value = strings.TrimSpace(value); len(value) >= 8 && slices.Contains([]string{"KEY", "TOKEN", "SECRET", "PASSWORD"}, strings.ToUpper(kind)) {
			values = append(values, value)
		}
	}
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) }) // one may begin with another
	for _, value := range values {
		pairs = append(pairs, value, "[redacted]")
	}
	return strings.NewReplacer(pairs...)
}

// escapedJSON is stderr. JSON may leave some characters raw that act on a terminal.
type escapedJSON struct{}

func (escapedJSON) Write(line []byte) (int, error) {
	_, err := os.Stderr.WriteString(screen.Escape(strings.ReplaceAll(string(line), "\x7f", `\u007f`)))
	return len(line), err
}

// pretty writes a record's time, level, sub-agent and message. The handler inside words its fields.
type pretty struct {
	slog.Handler
	out *prettyOutput
}

type prettyOutput struct {
	mu     sync.Mutex
	fields bytes.Buffer
	to     *screen.Transcript
}

func (p pretty) WithAttrs(attrs []slog.Attr) slog.Handler {
	return pretty{p.Handler.WithAttrs(attrs), p.out}
}

func (p pretty) WithGroup(name string) slog.Handler { return pretty{p.Handler.WithGroup(name), p.out} }

func (p pretty) Handle(ctx context.Context, r slog.Record) error {
	who := ""
	r.Attrs(func(attr slog.Attr) bool {
		if attr.Key == "agent" {
			who += attr.Value.String() + " │ "
		} else if attr.Key == "depth" && attr.Value.Kind() == slog.KindInt64 {
			who = strings.Repeat("  ", int(attr.Value.Int64())) + who
		}
		return true
	})
	level := cmp.Or(map[slog.Level]string{rein.LevelTrace: "TRACE"}[r.Level], r.Level.String())
	style := map[string]string{"TRACE": screen.Dim, "DEBUG": screen.Dim, "WARN": screen.Yellow, "ERROR": screen.Red}[level]
	p.out.mu.Lock()
	defer p.out.mu.Unlock()
	p.out.fields.Reset()
	err := p.Handler.Handle(ctx, r)
	p.out.to.Print(style, "%s %-5s %s%s %s", r.Time.Local().Format("15:04:05.000"), level, who, r.Message, &p.out.fields)
	return err
}
