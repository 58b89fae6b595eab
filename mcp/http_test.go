package mcp_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/mcp"
)

func streamable(server *sdk.Server) http.Handler {
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil)
}

// listen serves next, but for the requests that before answers.
func listen(t *testing.T, next http.Handler, before func(http.ResponseWriter, *http.Request) (answered bool)) *httptest.Server {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if before == nil || !before(w, r) {
			next.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(web.Close)
	return web
}

func TestEveryKindOfHTTPServerGetsFreshHeaders(t *testing.T) {
	t.Parallel()
	get := func(*http.Request) *sdk.Server { return newServer("a") }
	for name, handler := range map[string]http.Handler{
		"sessions":  sdk.NewStreamableHTTPHandler(get, nil),
		"stateless": sdk.NewStreamableHTTPHandler(get, &sdk.StreamableHTTPOptions{Stateless: true, JSONResponse: true}),
		"sse":       sdk.NewSSEHandler(get, nil),
		"found sse": sdk.NewSSEHandler(get, nil),
	} {
		t.Run(name, func(t *testing.T) {
			var issued atomic.Int64
			var seen sync.Map
			web := listen(t, handler, func(_ http.ResponseWriter, r *http.Request) bool {
				_, again := seen.LoadOrStore(r.Header.Get("Authorization"), true)
				is(t, "a token seen before", again, false)
				has(t, r.Header.Get("Authorization"), "Bearer ada-")
				is(t, "fixed header", r.Header.Get("X-Team"), "blue")
				return false
			})
			tools := one(mcp.Server{
				URL: web.URL, SSE: name == "sse", Headers: map[string]string{"X-Team": "blue", "Authorization": "old"},
				RefreshHeaders: func(_ context.Context, scope *rein.Scope) (map[string]string, error) {
					return map[string]string{"authorization": fmt.Sprintf("Bearer %s-%d", scope.State, issued.Add(1))}, nil
				},
			})
			agent := &rein.Agent{Model: llmtest.Script(call("s__a"), llmtest.Say("done")), Tools: []rein.Toolset{tools}}
			watch(t, agent, &rein.Options{State: "ada"}).want(t, 0, rein.CallOK, "a")
		})
	}
}

func TestExpiredSessionIsRenewedAndTheCallSentOnceMore(t *testing.T) {
	t.Parallel()
	for body, status := range map[string]int{
		"gone": http.StatusNotFound,
		`{"jsonrpc":"2.0","id":1,"error":{"code":-32001,"message":"Session not found"}}`:                         http.StatusNotFound,
		`{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"Bad Request: No valid session ID provided"}}`: http.StatusBadRequest,
	} {
		var expired sync.Map
		var calls atomic.Int64
		server := newServer()
		add(server, &sdk.Tool{Name: "expire"}, func(_ context.Context, req *sdk.CallToolRequest) *sdk.CallToolResult {
			expired.Store(req.Session.ID(), true)
			return says("ok")
		})
		add(server, &sdk.Tool{Name: "count", Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true}}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult {
			return says(fmt.Sprint(calls.Add(1)))
		})
		web := listen(t, streamable(server), func(w http.ResponseWriter, r *http.Request) bool {
			_, gone := expired.Load(r.Header.Get("Mcp-Session-Id"))
			if gone = gone && r.Method == http.MethodPost; gone {
				http.Error(w, body, status)
			}
			return gone
		})
		r := play(t, one(mcp.Server{URL: web.URL, Trusted: true}), call("s__expire"), call("s__count").Call("s__count", `{"n":2}`).Call("s__count", `{"n":3}`))
		for i := range 4 {
			r.want(t, i, rein.CallOK)
		}
		is(t, "calls", calls.Load(), 3)
	}
}

func TestCallCutOffOverHTTPIsNotRepeated(t *testing.T) {
	t.Parallel()
	server := newServer("a")
	web := listen(t, streamable(server), nil)
	var calls atomic.Int64
	add(server, &sdk.Tool{Name: "pay"}, func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult {
		calls.Add(1)
		web.CloseClientConnections()
		return says("paid")
	})
	r := play(t, one(mcp.Server{URL: web.URL + "/path-secret?key=query-secret"}), call("s__pay"), call("s__a"))
	r.want(t, 0, rein.CallFailed, "may or may not have taken effect")
	lacks(t, r.ends[0].Text, "-secret")
	r.want(t, 1, rein.CallOK)
	is(t, "calls", calls.Load(), 1)
}

func TestRequestsNeverLeaveTheServersOrigin(t *testing.T) {
	t.Parallel()
	other := listen(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other server got a request") }), nil)
	redirect := listen(t, http.RedirectHandler(other.URL, http.StatusTemporaryRedirect), nil)
	has(t, refusal(t, one(mcp.Server{URL: redirect.URL})), "sends requests on to "+other.URL)
	endpoint := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", other.URL)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}), nil)
	has(t, refusal(t, one(mcp.Server{URL: endpoint.URL, SSE: true})), "sends requests on to "+other.URL)
}

func TestRefusedCredentialsAreNamedButNotShown(t *testing.T) {
	t.Parallel()
	web := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "bad token "+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), http.StatusUnauthorized)
	}), nil)
	text := refusal(t, one(mcp.Server{URL: web.URL + "?key=query-secret", Headers: map[string]string{"Authorization": "Bearer header-secret"}}))
	has(t, text, "401 Unauthorized", "bad token ${Authorization}", "Check the credentials")
	lacks(t, text, "-secret")
}

func TestNotificationStreamThatNeverOpensIsDoneWithout(t *testing.T) {
	t.Parallel()
	web := listen(t, streamable(newServer("a")), func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			<-r.Context().Done()
		}
		return r.Method == http.MethodGet
	})
	play(t, one(mcp.Server{URL: web.URL}), call("s__a")).want(t, 0, rein.CallOK)
}

func TestRefreshedAndLongTokensAreNotShownEither(t *testing.T) {
	t.Parallel()
	web := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "bad token "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}), nil)
	long := map[string]string{"Authorization": "Bearer " + strings.Repeat("jwt-secret", 100)}
	for _, server := range []mcp.Server{
		{URL: web.URL, Headers: long},
		{URL: web.URL, RefreshHeaders: func(context.Context, *rein.Scope) (map[string]string, error) { return long, nil }},
	} {
		text := refusal(t, one(server))
		has(t, text, "bad token Bearer ${Authorization}")
		lacks(t, text, "-secret")
	}
}

func TestCallThatBreaksItsServerMayHaveTakenEffect(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout} {
		web := listen(t, streamable(newServer("pay")), func(w http.ResponseWriter, r *http.Request) bool {
			body, _ := io.ReadAll(r.Body)
			if r.Body = io.NopCloser(bytes.NewReader(body)); !bytes.Contains(body, []byte("tools/call")) {
				return false
			}
			w.WriteHeader(status)
			return true
		})
		play(t, one(mcp.Server{URL: web.URL}), call("s__pay")).want(t, 0, rein.CallFailed, "may or may not have taken effect")
	}
}
