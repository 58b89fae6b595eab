package web_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/tools/internal/tooltest"
	"github.com/rein/rein/tools/web"
)

func brave(t *testing.T, handler http.HandlerFunc) rein.Agent {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/res/v1/web/search" || r.Header.Get("X-Subscription-Token") != t.Name() || r.Header.Get("Accept") != "application/json" {
			t.Errorf("got %s with %v", r.URL, r.Header)
		}
		w.Header().Set("X-RateLimit-Limit", "1000, 15000")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return rein.Agent{Tools: []rein.Toolset{web.Toolset{BraveKey: t.Name(), BraveURL: server.URL + "/res/v1/"}}}
}

func TestSearchGivesPlainResults(t *testing.T) {
	d := tooltest.Open(t, brave(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("q") != "a&b=é" || r.URL.Query().Get("count") != "5" {
			fmt.Fprint(w, `{"type":"search"}`)
			return
		}
		fmt.Fprint(w, `{"web":{"results":[{"title":"A &amp; B","url":"https://a.test/","description":"<strong>1</strong> < 2\nok","age":"2 days ago"},{"title":"C","url":"https://c.test/"}]}}`)
	}), nil)
	d.Is("web_search", args{"query": "a&b=é"}, "1. A & B (2 days ago)\nhttps://a.test/\n1 < 2 ok\n\n2. C\nhttps://c.test/\n")
	d.Is("web_search", args{"query": "other"}, "No results. Try fewer or other words.")
	d.Fails("web_search", args{"query": strings.Repeat("a ", 51)}, "50 words")
	d.Fails("web_search", args{"query": " "}, "empty")
}

func TestOnlyPassingFailuresAreRetried(t *testing.T) {
	for _, c := range []struct {
		status, requests int
		code, header     string
		want             string
		notices          int
	}{
		{429, 2, "RATE_LIMITED", "", "No results", 0},
		{503, 2, "", "", "No results", 0},
		{429, 1, "RATE_LIMITED", "Retry-After", "next 1h0m0s", 0},
		{429, 1, "RATE_LIMITED", "X-RateLimit-Reset", "next 1h0m0s", 0},
		{429, 1, "QUOTA_LIMITED", "", "quota", 1},
		{422, 1, "SUBSCRIPTION_TOKEN_INVALID", "", "refused the key", 1},
		{422, 1, "VALIDATION", "", "422: bad [key]", 0},
		{302, 1, "", "Location", "302", 0},
	} {
		t.Run(fmt.Sprint(c.status, c.code, c.header), func(t *testing.T) {
			var requests atomic.Int32
			d := tooltest.Open(t, brave(t, func(w http.ResponseWriter, _ *http.Request) {
				if requests.Add(1) == 1 {
					if c.header != "" {
						w.Header().Set(c.header, "3600")
					}
					w.WriteHeader(c.status)
				}
				fmt.Fprintf(w, `{"error":{"code":%q,"detail":"bad %s"}}`, c.code, t.Name())
			}), nil)
			got := d.Call("web_search", args{"query": "x"}).Text
			if notices := tooltest.Events[*rein.Notice](d); !strings.Contains(strings.ReplaceAll(got, "59m59s", "1h0m0s"), c.want) || int(requests.Load()) != c.requests || len(notices) != c.notices {
				t.Errorf("got %q after %d requests, with the notices %v", got, requests.Load(), notices)
			}
		})
	}
}

func TestSessionsShareTheRateLimit(t *testing.T) {
	agent := brave(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "20, 15000")
		fmt.Fprint(w, `{}`)
	})
	start := time.Now()
	var group sync.WaitGroup
	for range 6 {
		d := tooltest.Open(t, agent, nil)
		group.Go(func() { d.Is("web_search", args{"query": "x"}, "No results. Try fewer or other words.") })
	}
	if group.Wait(); time.Since(start) < 5*time.Second/20 {
		t.Errorf("six searches at 20 a second took %v", time.Since(start))
	}
}

func TestWithoutAKeyTheUserIsToldOnce(t *testing.T) {
	agent, opts := rein.Agent{Tools: []rein.Toolset{web.Toolset{}}}, &rein.Options{Store: journal.NewMemory(), Session: "s"}
	_ = tooltest.Open(t, agent, opts).Close()
	d := tooltest.Open(t, agent, opts)
	d.Fails("web_search", args{"query": "x"}, "no tool named")
	if notices := tooltest.Events[*rein.Notice](d); len(notices) != 1 || !strings.Contains(notices[0].Text, "BRAVE_API_KEY") {
		t.Errorf("the notices are %v", notices)
	}
}

type echo struct{}

func (echo) Search(_ context.Context, q web.Query) ([]web.Result, error) {
	return []web.Result{{Title: q.Text, URL: "u", Snippet: "s"}, {Title: "too many"}}, nil
}

func TestAnotherServiceCanSearch(t *testing.T) {
	tooltest.Open(t, rein.Agent{Tools: []rein.Toolset{web.Toolset{Searcher: echo{}}}}, nil).Is("web_search", args{"query": "x", "count": 1}, "1. x\nu\ns")
}
