package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/JohannesKaufmann/dom"
	"golang.org/x/net/html"

	"github.com/rein/rein"
)

const braveAttempts = 4

// brave is a client of Brave Search that keeps to its key's rate.
type brave struct {
	endpoint, key string

	mu   sync.Mutex
	next time.Time     // when the next request may leave
	gap  time.Duration // between requests
}

// braves has one client for each key, since the rate limit spans all of a process's agents.
var braves sync.Map

func newBrave(base, key string) (*brave, error) {
	if u, err := url.Parse(base); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, fmt.Errorf("the Brave base URL %q is not an http or https URL: check BRAVE_BASE_URL", base)
	}
	// Until a reply tells the rate, assume that of the smallest plan.
	b := &brave{endpoint: strings.TrimSuffix(strings.TrimRight(base, "/"), "/web/search") + "/web/search", key: strings.TrimSpace(key), gap: time.Second}
	shared, _ := braves.LoadOrStore([2]string{b.endpoint, b.key}, b)
	return shared.(*brave), nil
}

func (b *brave) Search(ctx context.Context, q Query) (results []Result, err error) {
	if utf8.RuneCountInString(q.Text) > 400 || len(strings.Fields(q.Text)) > 50 {
		return nil, errors.New("the query is too long: use at most 50 words and 400 characters")
	}
	for attempt := range braveAttempts {
		if late := b.wait(ctx); late != nil {
			return nil, errors.Join(err, late)
		}
		var again bool
		if results, again, err = b.try(ctx, q); !again || ctx.Err() != nil {
			break
		}
		b.hold(time.Duration((1 + rand.Float64()) * float64(100*time.Millisecond<<attempt)))
	}
	return results, err
}

// wait takes the next free moment to send.
func (b *brave) wait(ctx context.Context) error {
	for {
		b.mu.Lock()
		delay := time.Until(b.next)
		if delay <= 0 {
			b.next = time.Now().Add(b.gap)
		}
		b.mu.Unlock()
		if delay <= 0 {
			return nil
		} else if deadline, ok := ctx.Deadline(); ok && delay > time.Until(deadline) {
			return fmt.Errorf("the search rate limit is reached for the next %v: go on without searching", delay.Round(time.Second))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(min(delay, 100*time.Millisecond)): // a reply may show that the rate is higher
		}
	}
}

// hold lets no request leave for a while.
func (b *brave) hold(d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if until := time.Now().Add(d); until.After(b.next) {
		b.next = until
	}
}

// learn reads the rate limit off a reply. Of a header's list, the first value is for one second.
func (b *brave) learn(resp *http.Response) {
	first := func(name string) time.Duration {
		value, _, _ := strings.Cut(resp.Header.Get(name), ",")
		n, _ := strconv.Atoi(strings.TrimSpace(value))
		return time.Duration(min(n, 1e6))
	}
	if rate := first("X-RateLimit-Limit"); rate > 0 {
		b.mu.Lock()
		if gap := time.Second / rate; gap != b.gap {
			b.next, b.gap = b.next.Add(gap-b.gap), gap
		}
		b.mu.Unlock()
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		b.hold(first("X-RateLimit-Reset") * time.Second)
	}
	if resp.StatusCode != http.StatusOK {
		b.hold(first("Retry-After") * time.Second)
	}
}

type braveReply struct {
	Web struct {
		Results []struct{ Title, URL, Description, Age string }
	}
	Error struct{ Code, Detail string }
}

// try sends one request, and says whether a failure may pass.
func (b *brave) try(ctx context.Context, q Query) (results []Result, again bool, err error) {
	query := url.Values{"q": {q.Text}, "count": {strconv.Itoa(q.Count)}, "text_decorations": {"false"}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, b.endpoint+"?"+query.Encode(), nil)
	if err != nil {
		return nil, false, err
	}
	req.Header.Set("X-Subscription-Token", b.key)
	req.Header.Set("Accept", "application/json")
	// A redirect would take the key along.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if err != nil {
		return nil, true, fmt.Errorf("the search service can't be reached: %w", err)
	}
	defer resp.Body.Close()
	b.learn(resp)
	var reply braveReply
	err = json.NewDecoder(io.LimitReader(resp.Body, 8<<20)).Decode(&reply)

	forUser := func(cause string) ([]Result, bool, error) {
		if call := rein.CallFrom(ctx); call != nil {
			call.Scope.Notify("Web search failed: " + cause + ".")
		}
		return nil, false, fmt.Errorf("%s: go on without searching", cause)
	}
	switch status, code := resp.StatusCode, reply.Error.Code; {
	case code == "QUOTA_LIMITED" || code == "USAGE_LIMIT_EXCEEDED" || status == http.StatusPaymentRequired:
		return forUser("the Brave key's quota is used up")
	case code == "SUBSCRIPTION_TOKEN_INVALID" || code == "" && (status == http.StatusUnauthorized || status == http.StatusForbidden):
		return forUser("Brave refused the key in BRAVE_API_KEY")
	case status != http.StatusOK:
		detail := strings.ReplaceAll(cmp.Or(reply.Error.Detail, code, http.StatusText(status)), b.key, "[key]")
		return nil, status == http.StatusTooManyRequests || status >= 500, fmt.Errorf("the search service answered %d: %.300s", status, detail)
	case err != nil:
		return nil, true, fmt.Errorf("the search service's reply can't be read: %w", err)
	}
	for _, r := range reply.Web.Results {
		results = append(results, Result{Title: plain(r.Title), URL: r.URL, Snippet: plain(r.Description), Date: r.Age})
	}
	return results, false, nil
}

// plain takes the tags and entities out of a snippet.
func plain(snippet string) string {
	doc, err := html.Parse(strings.NewReader(snippet))
	if err != nil {
		return snippet
	}
	return dom.CollectText(doc)
}
