package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/idna"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/tools/internal/page"
)

const (
	maxBody      = 25 << 20 // after decompression
	maxRedirects = 10
	maxKept      = 4 // long pages, so that their later parts fit the first
)

// A fetcher is one session's web_fetch.
type fetcher struct {
	Toolset
	scope     *rein.Scope
	transport *http.Transport

	approved sync.Map // hosts; the journal keeps only those of calls that succeeded

	mu   sync.Mutex
	kept []keptPage
}

type keptPage struct{ url, text string }

func newFetcher(t Toolset, scope *rein.Scope) *fetcher {
	// There is no proxy, which would hide the address from the guard.
	return &fetcher{Toolset: t, scope: scope, transport: &http.Transport{
		DialContext: t.guardedDial, ForceAttemptHTTP2: true, MaxIdleConns: 8,
		TLSHandshakeTimeout: t.Timeout, IdleConnTimeout: t.Timeout, MaxResponseHeaderBytes: 256 << 10,
	}}
}

type fetchArgs struct {
	URL    string `json:"url"`
	Offset int    `json:"offset,omitempty" min:"0" jsonschema:"where to go on in a long page"`
}

func parseURL(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	u, err := url.Parse(text)
	if !strings.Contains(text, "://") || err == nil && u.Scheme == "" {
		u, err = url.Parse("https://" + text)
	}
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, fmt.Errorf("%.200q is not an http or https URL", text)
	}
	u.Fragment = ""
	return u, nil
}

// hostOf returns a URL's host in the one spelling that rules and approvals use.
func hostOf(u *url.URL) string {
	host := u.Hostname()
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().String()
	} else if ascii, err := idna.Lookup.ToASCII(host); err == nil {
		host = ascii
	}
	return strings.TrimRight(strings.ToLower(host), ".")
}

func (f *fetcher) permit(ctx context.Context, u *url.URL) rein.Permit {
	host := hostOf(u)
	where := host + cmp.Or(u.Path, "/")
	p := rein.Permit{Name: "web_fetch", Subject: host, Also: []string{u.Host, u.String(), where, "http://" + where, "https://" + where}}
	if _, approved := f.approved.Load(host); !approved && f.scope.HasUserFiles() && rein.CallFrom(ctx).Recall("host "+host) == "" {
		p.Ask = "a request to " + host + " could carry what is in your files"
	}
	return p
}

func (f *fetcher) permits(ctx context.Context, args json.RawMessage) []rein.Permit {
	var in fetchArgs
	_ = json.Unmarshal(args, &in) // they have been validated
	u, err := parseURL(in.URL)
	if err != nil {
		return nil // the call will say so
	}
	return []rein.Permit{f.permit(ctx, u)}
}

func (f *fetcher) fetch(ctx context.Context, in fetchArgs) (*rein.Output, error) {
	u, err := parseURL(in.URL)
	if err != nil {
		return nil, err
	}
	if f.scope.HasUserFiles() {
		rein.CallFrom(ctx).Remember("host "+hostOf(u), "approved")
		f.approved.Store(hostOf(u), true)
	}
	size := page.Bytes(ctx)
	out, err := f.recall(ctx, u, in.Offset, size)
	if err != nil {
		return nil, err
	}
	whole := out.Text
	if in.Offset > 0 && in.Offset >= len(whole) {
		return nil, fmt.Errorf("offset %d is past the end, at %d", in.Offset, len(whole))
	}
	rest := whole[len(clip.Head(whole, in.Offset)):]
	if out.Text = clip.Head(rest, size); len(out.Text) < len(rest) {
		if cut := strings.LastIndexByte(out.Text, '\n'); cut > size/2 {
			out.Text = out.Text[:cut+1]
		}
		left := len(rest) - len(out.Text)
		out.Text += fmt.Sprintf("\n[%d bytes more: fetch with offset %d.]", left, len(whole)-left)
	}
	return out, nil
}

// recall gets a page afresh for its first part, and keeps a long one for the others.
func (f *fetcher) recall(ctx context.Context, u *url.URL, offset, size int) (*rein.Output, error) {
	same := func(p keptPage) bool { return p.url == u.String() }
	f.mu.Lock()
	kept := slices.Clone(f.kept)
	f.mu.Unlock()
	if i := slices.IndexFunc(kept, same); i >= 0 && offset > 0 {
		return &rein.Output{Text: kept[i].text}, nil
	}
	out, err := f.get(ctx, u)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.kept = slices.DeleteFunc(f.kept, same); err == nil && len(out.Text) > size {
		f.kept = append(f.kept[max(0, len(f.kept)+1-maxKept):], keptPage{u.String(), out.Text})
	}
	return out, err
}

// get downloads and converts a page.
func (f *fetcher) get(ctx context.Context, u *url.URL) (*rein.Output, error) {
	download, cancel := context.WithTimeoutCause(ctx, f.Timeout, fmt.Errorf("no full answer came within %v: try another source", f.Timeout))
	defer cancel()
	req, err := http.NewRequestWithContext(download, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", "Mozilla/5.0 (compatible; Rein; +https://github.com/rein/rein)")
	req.Header.Set("Accept", "text/markdown, text/html;q=0.9, */*;q=0.8")
	var elsewhere *url.URL
	client := &http.Client{Transport: f.transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		next.Header.Del("Referer")
		if len(via) > maxRedirects {
			return fmt.Errorf("there were over %d redirects", maxRedirects)
		}
		allowed, denied := rein.CallFrom(ctx).Check(f.permit(ctx, next.URL))
		if denied {
			return errors.New("a rule forbids this address, to which the page redirects")
		} else if !allowed && hostOf(next.URL) != hostOf(u) {
			elsewhere = next.URL
			return http.ErrUseLastResponse
		}
		return nil
	}}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if elsewhere != nil {
		return &rein.Output{Text: fmt.Sprintf("The page redirects to another host. To follow, fetch %s", elsewhere)}, nil
	}
	tooLarge := fmt.Errorf("it is over %d MB: download it with a shell command", maxBody>>20)
	if resp.ContentLength > maxBody {
		return nil, tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxBody+1))
	if err != nil {
		return nil, fmt.Errorf("the download broke off: %w", err)
	} else if len(body) > maxBody {
		return nil, tooLarge
	}
	out, err := f.convert(ctx, body, resp.Header.Get("Content-Type"), resp.Request.URL)
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the server answered %.100s. %s", resp.Status, clip.Head(cmp.Or(out, &rein.Output{}).Text, 300))
	} else if err == nil && resp.Request.URL.String() != u.String() {
		out.Text = fmt.Sprintf("(Redirected to %.500s)\n%s", resp.Request.URL, out.Text)
	}
	return out, err
}
