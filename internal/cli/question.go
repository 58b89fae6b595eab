package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
)

// lines reads the terminal only while an answer is wanted.
type lines struct {
	reader  *bufio.Reader
	pending chan string // of a read that was given up on; closed at the end of input
}

func (l *lines) next(ctx context.Context) (string, error) {
	if l.reader == nil {
		l.reader = bufio.NewReader(os.Stdin)
	}
	if l.pending == nil {
		l.pending = make(chan string, 1)
		go func(out chan<- string) {
			defer close(out)
			if line, err := l.reader.ReadString('\n'); err == nil {
				out <- line
			}
		}(l.pending)
	}
	select {
	case line, ok := <-l.pending:
		l.pending = nil
		if !ok {
			return "", errors.New("the input ended")
		}
		return line, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// ask puts a question to the person at the terminal.
func (v *view) ask(ctx context.Context, q *rein.Question) (rein.Decision, error) {
	// Let the transcript catch up. A question from an earlier process never shows in it.
	for seen, wait := false, 0; !seen && wait < 50; wait++ {
		time.Sleep(2 * time.Millisecond)
		v.mu.Lock()
		seen = v.asked[q.ID]
		v.mu.Unlock()
	}
	// What was typed before the question shows is no answer to it.
	for err := error(nil); err == nil; {
		soon, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		_, err = v.stdin.next(soon)
		cancel()
	}
	v.tell.Question(q)
	for {
		fmt.Fprintf(os.Stderr, "Type %s: ", screen.Escape(screen.AnswerForm(q)))
		line, err := v.stdin.next(ctx)
		if err != nil {
			fmt.Fprintln(os.Stderr)
			return rein.Decision{}, err
		} else if d, ok := screen.ParseAnswer(q, line); ok {
			return d, nil
		}
	}
}
