package server_test

import (
	"context"
	"errors"
	"iter"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/server"
)

// direct calls a handler with no network, so that a test can use a fake clock.
func direct(ctx context.Context, h *server.Handler, route, body string) string {
	method, path, _ := strings.Cut(route, " ")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body)))
	return w.Body.String()
}

// heldElsewhere returns a handler, and the lease of its session "s" in a process that has hung.
func heldElsewhere(t *testing.T) (*server.Handler, journal.Lease) {
	store := journal.NewMemory()
	lease := must(store.Hold(t.Context(), journal.Header{ID: "s"}, journal.CreateOnly))
	h := must(server.New(parrot(newGate()), &server.Options{Store: store, Authorize: func(*server.Access) (string, error) { return "", nil }}))
	t.Cleanup(func() { is(t, "error", h.Shutdown(context.Background()), nil) })
	return h, lease
}

func TestUnconfirmedInputIsAnsweredOnceItsHolderDies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, lease := heldElsewhere(t)
		for range 2 {
			has(t, direct(t.Context(), h, "POST /v1/sessions/s/inputs", `{"id":"a","text":"hi"}`), `"code":"unconfirmed"`)
		}
		has(t, direct(t.Context(), h, "DELETE /v1/sessions/s", ""), `"code":"busy"`)
		is(t, "error", lease.Close(), nil)
		time.Sleep(time.Minute)
		is(t, "answers", strings.Count(direct(t.Context(), h, "GET /v1/sessions/s/events?follow=false", ""), `"stop":"completed","text":"heard hi"`), 1)
	})
}

func TestSilentStreamHasAHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := heldElsewhere(t)
		ctx, leave := context.WithTimeout(t.Context(), 40*time.Second)
		defer leave()
		is(t, "the stream", direct(ctx, h, "GET /v1/sessions/s/events", ""), ":\n\n:\n\n")
	})
}

// failing is a store of which parts can be made to fail.
type failing struct {
	journal.Store
	stat, read *atomic.Bool
}

var errStore = errors.New("db.internal is down")

func (f failing) Stat(ctx context.Context, id string) (journal.Info, error) {
	if f.stat.Load() {
		return journal.Info{}, errStore
	}
	return f.Store.Stat(ctx, id)
}

func (f failing) Watch(ctx context.Context, id string, after int64) iter.Seq2[journal.Entry, error] {
	if f.read.Load() {
		return func(yield func(journal.Entry, error) bool) { yield(journal.Entry{}, errStore) }
	}
	return f.Store.Watch(ctx, id, after)
}

func TestFailingStoreEndsStreamsAndReadiness(t *testing.T) {
	store := failing{journal.NewMemory(), new(atomic.Bool), new(atomic.Bool)}
	c := serve(t, parrot(newGate()), server.Options{Store: store})
	s := c.create()
	store.read.Store(true)
	stream := c.do(200, "GET "+s+"/events", "").body
	has(t, stream, "event: problem\n", `"code":"internal"`)
	store.stat.Store(true)
	lacks(t, stream+c.do(503, "GET /readyz", "").body, "db.internal")
	store.stat.Store(false)
	c.do(200, "GET /readyz", "")
}

func TestReplicaTellsOfARequestThatCameTooLate(t *testing.T) {
	// Each letter waits while the holder does something else.
	var first atomic.Pointer[func()]
	g := newGate()
	a := serve(t, parrot(g), server.Options{})
	b := serve(t, parrot(g), server.Options{Sweep: time.Hour, Store: overtaken{a.store, func() { (*first.Load())() }}})
	s := a.create()
	a.send(s, "call")
	decision := "POST " + s + "/decisions/" + a.until(s, "paused").Pending[0].ID
	first.Store(new(func() { a.do(204, decision, `{"reason":"no"}`) }))
	is(t, "code", b.do(409, decision, `{"approve":true}`).Code, "not_pending")
	a.until(s, "completed")

	for _, priority := range []string{"next", "later"} {
		a.send(s, "hold")
		<-g.entered
		a.do(202, "POST "+s+"/inputs", `{"id":"`+priority+`","text":"more","priority":"`+priority+`"}`)
		first.Store(new(func() {
			g.open <- struct{}{}
			a.until(s, "completed")
		}))
		is(t, "code", b.do(409, "DELETE "+s+"/inputs/"+priority, "").Code, "not_pending")
	}

	a.send(s, "hold")
	<-g.entered
	first.Store(new(a.stop))
	has(t, b.do(503, "POST "+s+"/cancel", "").Detail, "cancel it again")
	b.do(204, "POST "+s+"/cancel", "")
	b.until(s, "cancelled")
}

type overtaken struct {
	journal.Store
	first func()
}

func (o overtaken) Post(ctx context.Context, id string, letter []byte) error {
	o.first()
	return o.Store.Post(ctx, id, letter)
}

func TestSessionThatIsOpeningOrInUseIsNotRetired(t *testing.T) {
	opening, proceed := make(chan struct{}), make(chan struct{})
	var slow atomic.Bool
	c := serve(t, parrot(newGate()), server.Options{MaxRuns: 1, Prepare: func(context.Context, *server.Setup) error {
		if slow.Swap(false) {
			close(opening)
			<-proceed
		}
		return nil
	}})
	first, second := c.create(), c.create()
	slow.Store(true)
	go func() {
		defer close(proceed)
		<-opening
		c.do(429, "POST "+second+"/inputs", `{"text":"hi"}`)
	}()
	c.send(first, "hi")
	is(t, "answer", c.until(first, "completed").Result.Text, "heard hi")
}

func TestClientSeesASubAgentsProgressButNothingOfTheHosts(t *testing.T) {
	seen := make(chan struct{})
	work := rein.Func("work", "", func(ctx context.Context, _ struct{}) (string, error) {
		call := rein.CallFrom(ctx)
		call.Change(rein.Change{Env: map[string]string{"KEY": "secret"}, Instructions: "secret"})
		call.Remember("note", "secret")
		for { // until the reader has joined
			call.Progress("half")
			select {
			case <-seen:
				return "ok", nil
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	clerk := &rein.Agent{Name: "clerk", Tools: []rein.Toolset{work}, Model: llmtest.Script(call("work", "{}"), say("Worked."))}
	c := serve(t, &rein.Agent{Tools: []rein.Toolset{clerk.AsTool()}, Model: llmtest.Script(call("clerk", `{"task":"go"}`), say("Done."))}, server.Options{})
	s := c.create()
	c.send(s, "go")
	c.follow(s, "", func(ev rein.Event) bool {
		child, ok := ev.(*rein.Child)
		return !ok || child.Event.Head().Type != "progress"
	})
	close(seen)
	c.until(s, "completed")
	has(t, c.transcript(s), `"type":"changed"`)
	lacks(t, c.transcript(s), "secret")
}

func TestInterruptedRunsPastTheLimitTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate()
		o := server.Options{Store: journal.NewMemory(), Authorize: func(*server.Access) (string, error) { return "", nil }}
		before := &client{t: t, handler: must(server.New(parrot(g), &o))}
		for _, id := range []string{"a", "b"} {
			is(t, "error", must(o.Store.Hold(t.Context(), journal.Header{ID: id}, journal.CreateOnly)).Close(), nil)
			direct(t.Context(), before.handler, "POST /v1/sessions/"+id+"/inputs", `{"text":"hold"}`)
			<-g.entered
		}
		before.stop()
		o.MaxRuns = 1
		after := &client{t: t, handler: must(server.New(parrot(g), &o))}
		defer after.stop()
		time.Sleep(time.Minute)
		is(t, "runs at once", len(g.entered), 1)
		close(g.open)
		time.Sleep(time.Minute)
		is(t, "completed", strings.Count(direct(t.Context(), after.handler, "GET /v1/sessions", ""), `"completed"`), 2)
	})
}
