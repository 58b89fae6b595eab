package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
)

// A client is one session's use of one server, over a series of links.
type client struct {
	Server
	name, prefix string
	scope        *rein.Scope
	life         context.Context // ends with the session
	end          context.CancelFunc

	lock     chan struct{} // guards link; a waiter can give up
	link     *link
	retiring sync.WaitGroup

	stale    atomic.Bool // the tools may have changed
	tokens   atomic.Int64
	watchers sync.Map // progress token → *rein.Call

	// Only Open and Refresh use these.
	offer offer
	tools []*rein.Tool
}

// A link is one connection.
type link struct {
	*sdk.ClientSession
	life    context.Context // ends with the connection
	cut     context.CancelFunc
	users   sync.WaitGroup
	process *process // nil unless the server is a command
}

func newClient(name string, server Server, scope *rein.Scope) *client {
	server.StartTimeout = cmp.Or(server.StartTimeout, time.Minute)
	c := &client{Server: server, name: name, prefix: prefixFor(name), scope: scope, lock: make(chan struct{}, 1)}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// do makes a request. It is made again only if the server has said that it never took it up.
func (c *client) do(ctx context.Context, request func(*link) error) error {
	for renewed := false; ; renewed = true {
		l, err := c.acquire(ctx)
		if err != nil {
			return c.describe(err)
		}
		err = request(l)
		expired := errors.Is(err, errExpired)
		lost := !expired && !survivable(ctx, err) && l.broken(ctx)
		l.users.Done()
		if expired || lost {
			c.lock <- struct{}{}
			c.retire(l)
			<-c.lock
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return c.describe(context.Cause(ctx))
		case lost:
			return c.describe(fmt.Errorf("the connection was lost, and the next call reconnects: %w", l.explain(err)))
		case !expired || renewed:
			return c.describe(err)
		}
	}
}

// broken tells a dead connection from one bad reply, which is no reason to lose a server's state.
func (l *link) broken(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return !survivable(ctx, l.Ping(ctx, nil))
}

// explain adds what a server's process has to say about a failure.
func (l *link) explain(err error) error {
	if l.process == nil {
		return err
	}
	return l.process.explain(err)
}

// acquire returns a live link, which stays open until its users are done.
func (c *client) acquire(ctx context.Context) (*link, error) {
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if c.life.Err() != nil {
		return nil, rein.ErrClosed
	}
	if c.link != nil && c.link.life.Err() != nil {
		c.retire(c.link)
	}
	if c.link == nil {
		l, err := c.connect(ctx)
		if err != nil {
			return nil, fmt.Errorf("can't connect: %w", err)
		}
		c.link = l
		c.stale.Store(true)
	}
	c.link.users.Add(1)
	return c.link, nil
}

// retire closes the current link once nobody uses it. The lock is held.
func (c *client) retire(l *link) {
	if l == nil || l != c.link {
		return
	}
	c.link = nil
	c.retiring.Go(func() {
		if l.users.Wait(); l.process != nil {
			_ = l.process.Close() // first, since the SDK would wait for writes that nobody reads
		}
		_ = l.Close() // a server that misses the goodbye loses nothing of ours
		l.cut()
	})
}

func (c *client) close() {
	c.end()
	c.lock <- struct{}{}
	c.retire(c.link)
	<-c.lock
	c.retiring.Wait()
}
