// Package web gives a model web_fetch and web_search.
//
// Both run in this process, outside the sandbox. web_fetch therefore connects
// only to public addresses, checked as each hop is dialled, and where the
// workspace holds the user's files, which a URL could carry off, it asks once for
// each host. web_search talks to its search service alone.
package web

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/rein/rein"
)

// Toolset gives a session the web tools. The zero value is ready to use.
type Toolset struct {
	// Timeout bounds a fetch or a search. It defaults to 30 seconds.
	Timeout time.Duration
	// AllowPrivate lists networks that web_fetch may reach although they are not
	// public, such as an intranet. It defaults to none.
	AllowPrivate []netip.Prefix
	// CacheDir keeps the compiled PDF engine, as for the file tools. It defaults to
	// rein/pdf in the user's cache folder.
	CacheDir string

	// BraveKey defaults to BRAVE_API_KEY. With no key and no Searcher there is no
	// web_search, and the user is told once.
	BraveKey string
	// BraveURL is the part before /web/search. It defaults to BRAVE_BASE_URL, and
	// then to https://api.search.brave.com/res/v1.
	BraveURL string
	// Searcher replaces Brave.
	Searcher Searcher

	// Tests replace the network.
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

// Open implements [rein.Toolset].
func (t Toolset) Open(_ context.Context, scope *rein.Scope) (*rein.Kit, error) {
	t.Timeout = cmp.Or(t.Timeout, 30*time.Second)
	f := newFetcher(t, scope)
	fetch := rein.Func("web_fetch", "Gets a public web page or PDF as text.", f.fetch)
	fetch.Permits = f.permits
	kit := &rein.Kit{Tools: []*rein.Tool{fetch}, Close: func() error { f.transport.CloseIdleConnections(); return nil }}

	if key := cmp.Or(t.BraveKey, os.Getenv("BRAVE_API_KEY")); t.Searcher == nil && key != "" {
		b, err := newBrave(cmp.Or(t.BraveURL, os.Getenv("BRAVE_BASE_URL"), "https://api.search.brave.com/res/v1"), key)
		if err != nil {
			return nil, err
		}
		t.Searcher = b
	}
	if t.Searcher != nil {
		kit.Tools = append(kit.Tools, rein.Func("web_search", "Searches the web. Returns titles, URLs and snippets.", t.search))
	} else {
		scope.Notify("Web search is off. To turn it on, set BRAVE_API_KEY.")
	}
	for _, tool := range kit.Tools {
		tool.Effect, tool.Source = rein.ReadOnly, rein.SourceBuiltin
	}
	return kit, nil
}
