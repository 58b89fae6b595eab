package rein

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	defaultToolTimeout = 10 * time.Minute
	// grace is how long a cancelled tool may take to return before it is left behind.
	grace = 3 * time.Second
)

// A job is a tool's function, running in a goroutine of its own.
type job struct {
	call   *Call
	over   func(Step)
	ctx    context.Context
	cancel context.CancelCauseFunc
	began  time.Time
	done   chan struct{}
	out    returned // valid once done is closed
	left   bool     // it outstayed its grace
}

// returned is how a tool's function came back.
type returned struct {
	value any
	err   error
	cut   error // why it was stopped, if it failed after that
	took  time.Duration
}

func newJob(ctx context.Context, c *Call) *job {
	j := &job{call: c, began: time.Now(), done: make(chan struct{})}
	ctx, j.over = c.s.around(ctx, c.setup, Step{Call: c})
	j.ctx, j.cancel = context.WithCancelCause(c.context(ctx))
	return j
}

func (j *job) run() {
	defer close(j.done)
	defer func() {
		if errors.Is(j.out.err, errSuspended) { // a question is no failure
			j.over(Step{})
		} else {
			j.over(Step{Err: j.out.err})
		}
	}()
	c := j.call
	if limit := cmp.Or(c.tool.Timeout, defaultToolTimeout); limit > 0 {
		defer time.AfterFunc(limit, func() { j.cancel(fmt.Errorf("it timed out after %v", limit)) }).Stop()
	}
	j.out.err = errors.New("the tool's goroutine exited")
	j.out.err = protect(func() (err error) {
		j.out.value, err = c.tool.Run(j.ctx, c.Args)
		return err
	})
	if j.out.took = time.Since(j.began); j.out.err != nil && j.ctx.Err() != nil {
		j.out.cut = context.Cause(j.ctx)
	}
}

// wait returns the job's outcome, and cancels it if watch ends first.
func (j *job) wait(watch context.Context) returned {
	defer j.cancel(nil)
	select {
	case <-j.done:
		return j.out
	case <-watch.Done():
		j.cancel(context.Cause(watch))
	case <-j.ctx.Done():
	}
	var patience <-chan time.Time // none is needed for our own tools, such as a sub-agent
	if !j.call.tool.control {
		patience = time.After(grace)
	}
	if !j.left {
		select {
		case <-j.done:
			return j.out
		case <-patience:
			j.left = true
		}
	}
	cause := context.Cause(j.ctx)
	return returned{err: cause, cut: fmt.Errorf("%w, and it may still be running", cause), took: time.Since(j.began)}
}

type panicked struct{ value any }

func (p panicked) Error() string { return fmt.Sprintf("panic: %v", p.value) }

// protect calls the user's code, and turns a panic into an error.
func protect(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicked{value}
		}
	}()
	return f()
}

// growStack takes a new goroutine's stack to 16 KB in one step. Left to grow
// inside the JSON decoder, it is copied twice, with all its frames.
//
//go:noinline
func growStack(i int) byte {
	var room [9 << 10]byte
	return room[i]
}
