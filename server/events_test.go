package server_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/server"
)

// slow spaces out a model's chunks, so that readers come and go in the middle of replies.
type slow struct{ llm.Model }

func (s slow) Stream(ctx context.Context, req *llm.Request) iter.Seq2[llm.Chunk, error] {
	return func(yield func(llm.Chunk, error) bool) {
		for chunk, err := range s.Model.Stream(ctx, req) {
			if time.Sleep(time.Millisecond); !yield(chunk, err) {
				return
			}
		}
	}
}

// team has two sub-agents at once, each with one of its own.
func team() *rein.Agent {
	words := strings.Repeat("wörd after word ", 6)
	member := func(name string, first llmtest.Turn, tools ...rein.Toolset) *rein.Agent {
		first.Text, first.Reasoning = words, "private "+words
		return &rein.Agent{Name: name, Description: name, Tools: tools, Model: slow{llmtest.Func(func(req *llm.Request) llmtest.Turn {
			if len(req.Messages) == 1 {
				return first
			}
			return say(words)
		})}}
	}
	middle := member("middle", call("leaf", `{"task":"c"}`), member("leaf", say("")).AsTool())
	return member("root", call("middle", `{"task":"a"}`).Call("middle", `{"task":"b"}`), middle.AsTool())
}

// An account is what a reader learned of each session in a tree, however the text was cut up.
type account map[string]string

func (a account) see(ev rein.Event) bool {
	switch head := ev.Head(); ev := ev.(type) {
	case *rein.Child:
		a.see(ev.Event)
	case *rein.Text:
		a[head.Session+" text"] += ev.Delta
	case *rein.Reasoning:
		a[head.Session+" reasoning"] += ev.Delta
	default:
		a[head.Session] += fmt.Sprint(head.Seq, head.Type, " ")
	}
	return notEnd(ev)
}

func TestReconnectingReaderGetsNoGapAndNoRepeat(t *testing.T) {
	for seed := range uint64(6) {
		random, store := rand.New(rand.NewPCG(seed, 0)), journal.NewDir(t.TempDir())
		holder := serve(t, team(), server.Options{Store: store, Idle: time.Millisecond})
		replicas := []*client{holder, serve(t, team(), server.Options{Store: store})}[:1+seed%2]
		s := holder.create()
		holder.send(s, "go")
		read := func(most int) account {
			got := account{}
			for after, more := "", true; more; {
				left := 1 + random.IntN(most)
				after = replicas[random.IntN(len(replicas))].follow(s, after, func(ev rein.Event) bool {
					more, left = got.see(ev), left-1
					return more && left > 0
				})
			}
			return got
		}
		live, want := read(1+int(seed)*2), account{}
		for ev := range (rein.Stored{Store: store, ID: idOf(s)}).Events(t.Context(), rein.Position{}) {
			want.see(ev)
		}
		is(t, "accounts of five sessions", len(want), 15)
		is(t, "what differs in the live reading", cmp.Diff(want, live), "")
		is(t, "what differs in a later one", cmp.Diff(want, read(3)), "")
	}
}

func TestStreamOutlivesTheSessionsStayInMemory(t *testing.T) {
	g := newGate()
	c := serve(t, parrot(g), server.Options{Idle: time.Millisecond})
	s := c.create()
	c.send(s, "one")
	text, ends := "", 0
	c.follow(s, "", func(ev rein.Event) bool {
		if delta, ok := ev.(*rein.Text); ok {
			if text += delta.Delta; text == "heard oneheard hold" {
				close(g.open) // so this text came live, before its reply was stored
			}
		} else if !notEnd(ev) {
			if ends++; ends == 1 {
				eventually(t, "the session is let go", func() bool { return !c.held(s) })
				c.send(s, "hold")
			}
		}
		return ends < 2
	})
	is(t, "text", text, "heard oneheard hold")
}

func TestClientThatStopsReadingHoldsUpNobody(t *testing.T) {
	long := strings.Repeat("x", 2<<20) // more, in all, than a connection buffers
	c := serve(t, &rein.Agent{Model: llmtest.Func(func(*llm.Request) llmtest.Turn { return say(long) })}, server.Options{Store: journal.NewMemory()})
	s := c.create()
	stalled := c.request(t.Context(), "GET "+s+"/events", "")
	defer stalled.Body.Close()
	after := ""
	for range 2 {
		c.send(s, "go")
		got := account{}
		after = c.follow(s, after, got.see)
		is(t, "bytes of text", len(got[idOf(s)+" text"]), len(long))
	}
	c.do(204, "DELETE "+s, "")
}

// A stuck client takes a little, and then nothing until it is let go.
type stuck struct {
	http.ResponseWriter
	room    int
	stalled func()
	letGo   <-chan struct{}
	bounded bool
}

func (s *stuck) Write(p []byte) (int, error) {
	if s.room -= len(p); s.room >= 0 {
		return len(p), nil
	}
	s.stalled()
	<-s.letGo
	runtime.KeepAlive(p)
	return 0, http.ErrAbortHandler
}

func (s *stuck) SetWriteDeadline(time.Time) error {
	s.bounded = true
	return nil
}

func TestStalledClientsHoldNoCopyOfLongTextOrMedia(t *testing.T) {
	const clients, size = 10, 1 << 20
	model := llmtest.Script(say(strings.Repeat("x", size)))
	c := serve(t, &rein.Agent{Model: model, Limits: rein.Limits{Window: size}}, server.Options{})
	s := c.create()
	var blank bytes.Buffer
	_ = (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&blank, image.NewGray(image.Rect(0, 0, 1024, size*3/4/1024))) // a buffer can't fail
	picture := blank.Bytes()
	c.do(202, "POST "+s+"/inputs", fmt.Sprintf(`{"text":"go","media":[{"type":"image/png","data":%s}]}`, must(json.Marshal(picture))))
	c.follow(s, "", func(ev rein.Event) bool {
		if in, ok := ev.(*rein.InputAccepted); ok {
			is(t, "the picture is whole", bytes.Equal(in.Media[0].Data, picture), true)
		}
		return notEnd(ev)
	})
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for where, at := range map[string]struct {
		path string
		room int
	}{
		"the input": {"/events", size / 2}, "the deltas": {"/events", size * 3 / 2}, "the reply": {"/events", size * 5 / 2},
		"the ending": {"/events", size * 7 / 2}, "the session's state": {"", size / 2},
	} {
		var stalled, gone sync.WaitGroup
		before, letGo := heap(), make(chan struct{})
		stalled.Add(clients)
		for range clients {
			req := httptest.NewRequestWithContext(t.Context(), "GET", s+at.path, nil)
			req.Header = c.header
			gone.Go(func() {
				w := &stuck{ResponseWriter: httptest.NewRecorder(), room: at.room, stalled: stalled.Done, letGo: letGo}
				c.handler.ServeHTTP(w, req)
				is(t, "a write of "+where+" has a deadline", w.bounded, true)
			})
		}
		stalled.Wait()
		if each := (heap() - before) / clients; each > size/4 {
			t.Errorf("each client that stalls in %s holds %d bytes, of %d", where, each, size)
		}
		close(letGo)
		gone.Wait()
	}
}

func TestLongTextArrivesAsItWasWritten(t *testing.T) {
	random, signs := rand.New(rand.NewPCG(1, 2)), []rune("a\"\\\n\x01é€😀<")
	long := func() string {
		runes := make([]rune, 30_000+random.IntN(30_000))
		for i := range runes {
			runes[i] = signs[random.IntN(len(signs))]
		}
		return string(runes)
	}
	turn := llmtest.Turn{Text: long(), Reasoning: long()}
	c := serve(t, &rein.Agent{Model: llmtest.Script(turn)}, server.Options{})
	s := c.create()
	c.send(s, "go")
	c.follow(s, "", func(ev rein.Event) bool {
		if reply, ok := ev.(*rein.Reply); ok {
			is(t, "the reply is whole", reply.Message.Text() == turn.Text && reply.Message.Reasoning() == turn.Reasoning, true)
		}
		return notEnd(ev)
	})
	is(t, "the result is whole", c.until(s, "completed").Result.Text == turn.Text, true)
}

func TestLongDeltaComesInPartsThatCanBeResumedFrom(t *testing.T) {
	long := llmtest.Turn{Text: strings.Repeat("€uro ", 12_000), Reasoning: strings.Repeat("日本", 15_000)}
	child := &rein.Agent{Name: "child", Description: "child", Model: llmtest.Script(long)}
	c := serve(t, &rein.Agent{Tools: []rein.Toolset{child.AsTool()}, Model: llmtest.Script(call("child", `{"task":"a"}`), long)}, server.Options{})
	s := c.create()
	c.send(s, "go")
	c.follow(s, "", notEnd)
	got, want, sent, stored := account{}, account{}, 0, 0
	for after, more := "", true; more; sent++ {
		after = c.follow(s, after, func(ev rein.Event) bool { more = got.see(ev); return false })
	}
	for ev := range (rein.Stored{Store: c.store, ID: idOf(s)}).Events(t.Context(), rein.Position{}) {
		want.see(ev)
		stored++
	}
	is(t, "what differs", cmp.Diff(want, got), "")
	is(t, "events added by cutting four deltas in three", sent-stored, 8)
}

func TestHostFiltersEvents(t *testing.T) {
	agent := team()
	agent.Hooks = []rein.Hook{{AfterTool: func(_ context.Context, c *rein.Call) error {
		c.Output.Data = "for the host"
		return nil
	}}}
	c := serve(t, agent, server.Options{Filter: func(owner string, ev rein.Event) rein.Event {
		switch ev := ev.(type) {
		case *rein.Reasoning, *rein.Reply:
			return nil
		case *rein.End:
			return &rein.End{Result: rein.Result{Meta: ev.Meta, Stop: ev.Stop, Text: "edited for " + owner}}
		}
		return ev
	}})
	run := c.do(200, "POST /v1/agui", thread("t", "go")).body
	s := "/v1/sessions/" + c.do(201, "POST /v1/sessions", `{"key":"t"}`).ID
	is(t, "result", c.until(s, "completed").Result.Text, "edited for ann")
	has(t, run, "TEXT_MESSAGE_END", "RUN_FINISHED")
	has(t, c.transcript(s), `"agent":"leaf"`)
	lacks(t, run+c.transcript(s), "private", "for the host")
}

// flushing tells of what a client has been sent, at each flush.
type flushing struct {
	*httptest.ResponseRecorder
	sent func(string)
}

func (f flushing) Flush() { f.sent(f.Body.String()) }

func TestStoredEventsGoOutTogetherEvenIfTheLastIsHidden(t *testing.T) {
	c := serve(t, parrot(newGate()), server.Options{Filter: func(_ string, ev rein.Event) rein.Event {
		if notEnd(ev) {
			return ev
		}
		return nil
	}})
	s := c.create()
	c.send(s, "one")
	c.until(s, "completed")
	ctx, leave := context.WithTimeout(t.Context(), patience)
	defer leave()
	req := httptest.NewRequestWithContext(ctx, http.MethodGet, s+"/events", nil)
	req.Header = c.header
	first := ""
	c.handler.ServeHTTP(flushing{httptest.NewRecorder(), func(sent string) {
		if first == "" && sent != "" {
			first = sent
			leave()
		}
	}}, req)
	is(t, "the first flush", first, c.transcript(s)) // so it was no heartbeat's
}
