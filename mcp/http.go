package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rein/rein/internal/clip"
)

// errExpired marks a request that the server turned away unread.
var errExpired = errors.New("the server no longer knows this session")

// A gate is what every HTTP request to a server passes through.
type gate struct {
	*client
	home     string // the origin of its URL
	listened atomic.Bool
}

func (c *client) httpClient() *http.Client {
	u, _ := url.Parse(c.URL) // Server.check has parsed it
	return &http.Client{Transport: &gate{client: c, home: origin(u)}}
}

func (g *gate) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	req = req.Clone(ctx)
	fresh, err := g.prepare(req)
	if err != nil {
		if cancel(); req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}

	// While it connects, the SDK waits without limit for the optional stream of notifications to open.
	optional := req.Method == http.MethodGet && req.Header.Get("Mcp-Protocol-Version") != "" && req.Header.Get("Last-Event-ID") == "" && !g.listened.Swap(true)
	inTime := func() bool { return true }
	if optional {
		inTime = time.AfterFunc(probeTimeout, cancel).Stop
	}
	resp, err := cmp.Or(g.Transport, http.DefaultTransport).RoundTrip(req)
	if !inTime() || err != nil {
		if cancel(); err == nil {
			_ = resp.Body.Close()
		}
		if optional {
			return &http.Response{StatusCode: http.StatusMethodNotAllowed, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
		} else if op, ok := errors.AsType[*net.OpError](err); req.Header.Get("Mcp-Protocol-Version") != "" && (!ok || op.Op != "dial") {
			return nil, uncertain(err)
		}
		return nil, err
	}

	b := &body{resp.Body, resp.Body, cancel}
	if !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") { // the SDK bounds each event
		b.Reader = http.MaxBytesReader(nil, resp.Body, maxMessageBytes)
	}
	resp.Body = b
	switch {
	case req.Method != http.MethodPost:
	case resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden:
		said := clip.Head(mask(mask(b.peek(), fresh), g.Headers), 500) // cut last, or the start of a token would be left
		return nil, errors.Join(fmt.Errorf("%s: %s. Check the credentials in its headers; signing in by OAuth is not supported", resp.Status, said), b.Close())
	case resp.StatusCode == http.StatusInternalServerError || resp.StatusCode == http.StatusBadGateway || resp.StatusCode == http.StatusGatewayTimeout:
		return nil, errors.Join(uncertain(errors.New(resp.Status)), b.Close())
	case req.Header.Get("Mcp-Session-Id") == "":
	case resp.StatusCode == http.StatusNotFound,
		// Servers modelled on the TypeScript SDK's examples say it with a 400.
		resp.StatusCode == http.StatusBadRequest && strings.Contains(strings.ToLower(b.peek()), "session id"):
		return nil, errors.Join(errExpired, b.Close())
	}
	return resp, nil
}

// prepare adds the headers, and returns the refreshed ones. A redirect or an SSE
// endpoint elsewhere would get them and the tools' arguments too, so it is refused.
func (g *gate) prepare(req *http.Request) (fresh map[string]string, err error) {
	if origin(req.URL) != g.home {
		return nil, fmt.Errorf("it sends requests on to %s: if you trust that address, use it in the server's URL", origin(req.URL))
	}
	if g.RefreshHeaders != nil {
		if fresh, err = g.RefreshHeaders(req.Context(), g.scope); err != nil {
			return nil, fmt.Errorf("refreshing its headers: %w", err)
		}
	}
	for _, headers := range []map[string]string{g.Headers, fresh} {
		for name, value := range headers {
			req.Header.Set(name, value)
		}
	}
	return fresh, nil
}

func origin(u *url.URL) string {
	usual := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), usual)
}

type body struct {
	io.Reader
	closer io.Closer
	cancel context.CancelFunc
}

// peek returns the start of the body and leaves it to be read.
func (b *body) peek() string {
	head, _ := io.ReadAll(io.LimitReader(b.Reader, 64<<10)) // the next read meets the error again
	b.Reader = io.MultiReader(bytes.NewReader(head), b.Reader)
	return strings.TrimSpace(string(head))
}

func (b *body) Close() error {
	defer b.cancel()
	return b.closer.Close()
}
