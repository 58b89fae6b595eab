package server_test

import (
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/server"
)

func TestHandlerNeedsAuthorize(t *testing.T) {
	_, err := server.New(&rein.Agent{}, nil)
	has(t, fmt.Sprint(err), "Authorize")
}

func TestEveryRouteIsGuarded(t *testing.T) {
	var mu sync.Mutex
	var asked string
	c := serve(t, withFiles(t, parrot(newGate())), server.Options{Authorize: func(a *server.Access) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		asked = a.Operation
		return byToken(a)
	}})
	s := c.create()
	c.send(s, "call")
	question := c.until(s, "paused").Pending[0].ID
	c.upload(202, s, `{"id":"in","priority":"later"}`, "a.txt", "secret")
	before := c.transcript(s)
	is(t, "the document served", c.do(200, "GET /v1/openapi.json", "").body, string(must(os.ReadFile("openapi.json"))))

	for pattern, operations := range spec().Paths {
		fill := func(id string) string {
			return strings.NewReplacer("{session}", id, "{input}", "in", "{question}", question, "{path}", "a.txt").Replace(pattern)
		}
		var methods []string
		for method, op := range operations {
			method = strings.ToUpper(method)
			route := method + " " + fill(idOf(s))
			if methods = append(methods, method); op.Security != nil {
				c.with("Authorization", "").do(200, route, "")
				continue
			}
			for _, token := range []string{"", "Bearer wrong"} {
				is(t, "challenge", c.with("Authorization", token).do(401, route, "").header.Get("WWW-Authenticate"), "Bearer")
			}
			mu.Lock()
			is(t, "operation", asked, op.OperationID)
			mu.Unlock()
			is(t, route, c.with("Origin", "https://other.example").do(403, route, "").Code, "bad_origin")
			for _, other := range []*client{c.with("Authorization", "Bearer bo"), c.with("Authorization", "Bearer nobody")} {
				if strings.Contains(pattern, "{session}") {
					is(t, route, other.do(404, route, `{"approve":true}`).body, other.do(404, method+" "+fill("missing"), `{"approve":true}`).body)
				}
			}
		}
		if strings.HasPrefix(pattern, "/v1") {
			served := strings.Split(c.do(405, "PATCH "+fill("x"), "").header.Get("Allow"), ", ")
			is(t, "the methods of "+pattern, fmt.Sprint(slices.Sorted(slices.Values(served))), fmt.Sprint(slices.Sorted(slices.Values(methods))))
		}
	}
	// The routes that name a session elsewhere than in the path.
	bo := c.with("Authorization", "Bearer bo")
	is(t, "another owner's list", len(bo.do(200, "GET /v1/sessions", "").Sessions), 0)
	is(t, "page", bo.do(404, "GET /v1/sessions?after="+idOf(s), "").body, bo.do(404, "GET /v1/sessions?after=missing", "").body)
	has(t, bo.do(200, "POST /v1/agui", thread(idOf(s), "mine")).body, `"success"`)
	is(t, "two owners' sessions of one key are one", bo.do(201, "POST /v1/sessions", `{"key":"k"}`).ID == c.do(201, "POST /v1/sessions", `{"key":"k"}`).ID, false)
	is(t, "the transcript", c.transcript(s), before)
}

func TestForbiddenOperationIsForbiddenOverAGUIToo(t *testing.T) {
	c := serve(t, parrot(newGate()), server.Options{Authorize: func(a *server.Access) (string, error) {
		if a.Operation == "decide" {
			return "", server.ErrForbidden
		}
		return "ann", nil
	}})
	s := c.create()
	c.send(s, "call")
	id := c.until(s, "paused").Pending[0].ID
	c.do(403, "POST "+s+"/decisions/"+id, `{"approve":true}`)
	c.do(403, "POST /v1/agui", `{"threadId":"`+idOf(s)+`","resume":[{"interruptId":"`+id+`","status":"resolved","payload":true}]}`)
	c.until(s, "paused")
}

func TestClientsCannotSetUpTheAgent(t *testing.T) {
	store := journal.NewMemory()
	c := serve(t, parrot(newGate()), server.Options{Store: store, Labels: map[string]string{"rein.flags": "x", "plan": "free"}, Scope: map[string]string{"agent": "a"}})
	s := c.create()
	for _, field := range []string{`"policy":{}`, `"base_url":"x"`, `"mcp":{}`, `"files":["a"]`, `"owner":"bo"`} {
		has(t, c.do(400, "POST /v1/sessions", "{"+field+"}").Detail, "does not take")
		has(t, c.do(400, "POST "+s+"/inputs", `{"text":"hi",`+field+"}").Detail, "does not take")
	}
	for _, label := range []string{"rein.flags", "rein.task", "REIN.x", "plan", "agent"} {
		has(t, c.do(400, "POST /v1/sessions", `{"labels":{"`+label+`":"x"}}`).Detail, "reserved")
	}
	has(t, c.do(200, "GET "+s, "").body, `"labels":{}`)
	is(t, "the host's label", must(store.Stat(t.Context(), idOf(s))).Labels["plan"], "free")

	other := serve(t, parrot(newGate()), server.Options{Store: store, Scope: map[string]string{"agent": "b"}})
	other.do(404, "GET "+s, "")
	is(t, "another agent's list", len(other.do(200, "GET /v1/sessions", "").Sessions), 0)
}

func TestListedOriginMayCall(t *testing.T) {
	c := serve(t, parrot(newGate()), server.Options{Origins: []string{"https://app.example"}})
	app := c.with("Origin", "https://app.example").with("Sec-Fetch-Site", "cross-site")
	preflight := app.with("Authorization", "").with("Access-Control-Request-Headers", "authorization").do(204, "OPTIONS /v1/agui", "")
	is(t, "headers", preflight.header.Get("Access-Control-Allow-Headers"), "authorization")
	is(t, "origin", app.do(201, "POST /v1/sessions", "").header.Get("Access-Control-Allow-Origin"), "https://app.example")
	is(t, "origin", c.with("Origin", "https://other.example").do(405, "OPTIONS /v1/agui", "").header.Get("Access-Control-Allow-Origin"), "")
}

func TestDamageIsLoggedAndNotShown(t *testing.T) {
	dir := t.TempDir()
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	c := serve(t, parrot(newGate()), server.Options{Store: journal.NewDir(dir), Logger: slog.New(slog.NewTextHandler(log, nil))})
	s := c.create()
	file := filepath.Join(dir, idOf(s), "journal.jsonl")
	is(t, "error", os.WriteFile(file, append(must(os.ReadFile(file)), "junk\n"...), 0o600), nil)
	is(t, "status", c.do(200, "GET /v1/sessions", "").Sessions[0].Status, "damaged")
	lacks(t, c.do(500, "GET "+s, "").body, dir)
	has(t, string(must(os.ReadFile(log.Name()))), file)
	c.with("Authorization", "Bearer bo").do(404, "GET "+s, "")
	c.do(204, "DELETE "+s, "")
}

func FuzzRequests(f *testing.F) {
	f.Add("3.0.0~2_1.0.0", thread("t", "hi"))
	f.Add("4.1.2~2_3.0.0~2-1_0.0.0", `{"threadId":"t","messages":[{"role":"assistant","toolCalls":[{"id":"a"}]},{"role":"tool","toolCallId":"a"},{"role":"user","content":[{"type":"text","text":"a"}]}],"tools":[{"name":"x","parameters":{}}]}`)
	f.Add("~_", `{"text":"hi","id":"a","priority":"now"}`)
	f.Fuzz(func(t *testing.T, id, body string) {
		c := &client{t: t, handler: must(server.New(parrot(newGate()), &server.Options{Authorize: func(*server.Access) (string, error) { return "ann", nil }}))}
		defer c.stop()
		try := func(method, path, body string) string {
			w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader(body))
			r.Header.Set("Last-Event-ID", id)
			if c.handler.ServeHTTP(w, r); w.Code >= 500 {
				t.Fatalf("%s: %d %s", path, w.Code, w.Body)
			}
			return w.Body.String()
		}
		if strings.Contains(body, "hold") {
			return
		}
		s := "/v1/sessions/" + strings.Split(try("POST", "/v1/sessions", `{"key":"t"}`), `"`)[3]
		try("POST", "/v1/agui", body)
		try("POST", s+"/inputs", body)
		try("POST", "/v1/sessions", body)
		try("GET", s+"/events?follow=false", "")
	})
}
