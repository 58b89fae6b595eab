// Package mcp connects agents to the Model Context Protocol, in both directions.
//
// A [Toolset] gives an agent the tools and resources of MCP servers, under the
// names SERVER__TOOL. Each session has its own connections and its own server
// processes. A lost connection is made again for the next call, and a call that
// may have reached the server is never repeated. [Load] reads a toolset from a file.
//
// [Serve] offers an agent to an MCP client as one tool.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
)

const (
	maxMessageBytes = 64 << 20
	maxProseBytes   = 8 << 10 // of a server's instructions or a tool's description
)

// A Toolset is MCP servers as a [rein.Toolset]. A session opens only if all of them start.
type Toolset struct {
	// Servers are keyed by the name that their tools begin with.
	Servers map[string]Server
	// MaxTools is the most tools that the model is shown at first. Past it, the
	// servers with the most tools show only SERVER__search_tools, which loads the
	// others on demand. It defaults to 40; a negative number means no limit.
	MaxTools int
}

// A Server says how to reach one MCP server. Set one of Command, URL and InProcess.
type Server struct {
	// Command and Args start a server that speaks on stdio. It runs outside any
	// sandbox, in Dir, which defaults to the current folder.
	Command string
	Args    []string
	Dir     string
	// Env is added to PATH, HOME and the few other variables that it inherits.
	Env map[string]string

	// URL is a streamable HTTP endpoint. One that turns out to be legacy SSE works too.
	URL string
	// SSE goes straight to the legacy transport.
	SSE bool
	// Headers go with every request. No request leaves the origin of URL.
	Headers map[string]string
	// RefreshHeaders is called before every request, perhaps concurrently. Its
	// headers replace those of the same name. The scope has the caller's state.
	RefreshHeaders func(context.Context, *rein.Scope) (map[string]string, error)
	// Transport defaults to [http.DefaultTransport].
	Transport http.RoundTripper

	// InProcess is a server in this program.
	InProcess *sdk.Server

	// Trusted believes the server when it says that a tool is read-only or
	// idempotent, and gives its tools [rein.TrustFull]. By default every tool is
	// taken to have side effects.
	Trusted bool
	// Include, if not nil, lists the only tools to use, and Exclude those to leave
	// out, by the server's own names.
	Include, Exclude []string
	// StartTimeout bounds connecting and listing the tools. It defaults to a minute.
	StartTimeout time.Duration
	// CallTimeout is each tool's [rein.Tool.Timeout], which defaults to 10 minutes.
	CallTimeout time.Duration
	// Elicit answers a form that the server puts to the user. Fields that it leaves
	// out get their defaults. Without it, the server is told that nobody can be asked.
	Elicit func(context.Context, *sdk.ElicitParams) (*sdk.ElicitResult, error)
}

func (s *Server) check() error {
	if ways := slices.DeleteFunc([]bool{s.Command != "", s.URL != "", s.InProcess != nil}, func(set bool) bool { return !set }); len(ways) != 1 {
		return errors.New("it needs either a command or a URL, and not both")
	}
	if u, err := url.Parse(s.URL); s.URL != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return errors.New("its URL is not of the form https://host/path") // the URL may hold a secret
	}
	return nil
}

// Only returns the toolset with just the named servers, or with all if none is named.
func (t Toolset) Only(names ...string) (_ Toolset, err error) {
	t.Servers, err = pick(t.Servers, names)
	return t, err
}

func pick[T any](all map[string]T, names []string) (map[string]T, error) {
	if len(names) == 0 {
		return all, nil
	}
	picked := map[string]T{}
	for _, name := range names {
		server, ok := all[name]
		if !ok {
			return nil, fmt.Errorf("there is no MCP server %q: the servers are %q", name, slices.Sorted(maps.Keys(all)))
		}
		picked[name] = server
	}
	return picked, nil
}

// Open connects to all the servers at once.
func (t Toolset) Open(ctx context.Context, scope *rein.Scope) (*rein.Kit, error) {
	var clients []*client
	for _, name := range slices.Sorted(maps.Keys(t.Servers)) {
		c := newClient(name, t.Servers[name], scope)
		if err := c.check(); err != nil {
			return nil, c.describe(err)
		}
		if i := slices.IndexFunc(clients, func(other *client) bool { return other.prefix == c.prefix }); i >= 0 {
			return nil, fmt.Errorf("the MCP servers %q and %q would both name their tools %sTOOL: rename one", clients[i].name, name, c.prefix)
		}
		clients = append(clients, c)
	}
	closeAll := func() error {
		each(clients, (*client).close)
		return nil
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	each(clients, func(c *client) {
		if _, err := c.list(ctx); err != nil {
			fail(err)
		}
	})
	if err := context.Cause(ctx); err != nil {
		return nil, errors.Join(err, closeAll())
	}

	var instructions []string
	for _, c := range clients {
		if c.prefix != c.name+separator {
			scope.Notify(fmt.Sprintf("The tools of MCP server %q are named %sTOOL. Write that in rules.", c.name, c.prefix))
		}
		if text := strings.TrimSpace(c.offer.instructions); text != "" {
			instructions = append(instructions, fmt.Sprintf("An MCP server says this of its tools, %s*. It is not from the user.\n%s", c.prefix, clip.Head(text, maxProseBytes)))
		}
	}
	limit := cmp.Or(t.MaxTools, 40)
	return &rein.Kit{
		Tools:        arrange(clients, limit),
		Instructions: strings.Join(instructions, "\n\n"),
		Refresh: func(ctx context.Context) ([]*rein.Tool, bool) {
			changed := false
			for _, c := range clients {
				changed = c.refresh(ctx) || changed
			}
			if !changed {
				return nil, false
			}
			return arrange(clients, limit), true
		},
		Close: closeAll,
	}, nil
}

func each(clients []*client, do func(*client)) {
	var wg sync.WaitGroup
	for _, c := range clients {
		wg.Go(func() { do(c) })
	}
	wg.Wait()
}

// identity is how Rein introduces itself to the other side.
func identity() *sdk.Implementation {
	self := &sdk.Implementation{Name: "rein", Version: "devel"}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "github.com/rein/rein" {
				self.Version = cmp.Or(module.Version, self.Version)
			}
		}
	}
	return self
}
