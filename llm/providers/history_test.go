package providers_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// vendors has every wire, and the models whose rules differ most on each.
var vendors = []string{"compatible/test", "mistral/mistral-medium-latest", "deepseek/deepseek-v4-pro", "openrouter/anthropic/claude-sonnet-5.5",
	"openai/gpt-6-sol", "anthropic/claude-fable-5-1", "anthropic/claude-haiku-4-5", "gemini/gemini-3.8-flash", "gemini/gemini-2.5-flash"}

func pick[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

func randomText(r *rand.Rand) string {
	var text strings.Builder
	for range pick(r, 0, 1, 3, 200) {
		text.WriteString(pick(r, "word ", " ", "\n", `"`, `\`, "\x01", "東京😀", "</s>", strings.Repeat("x", pick(r, 1, 1, 63, 64, 65, 254, 255, 256, 510))))
	}
	return text.String()
}

func randomCall(r *rand.Rand) *llm.Call {
	return &llm.Call{
		ID:   pick(r, "", "a", "a", "functions.f:0", "functions_f_0", "abcDEF123", strings.Repeat("c", 43), strings.Repeat("d", 200)),
		Name: pick(r, "f", "catalog.get", "9lives", "", strings.Repeat("n", 130)),
		Args: []byte(pick(r, `{}`, `{"q":"a"}`, `{"q":"ec`, `[1]`, ``, `{"q":"`+strings.Repeat("y", 300)+`"}`)),
	}
}

// randomMessage returns a message such as a crash, an edit or another program may leave.
func randomMessage(r *rand.Rand) llm.Message {
	m := llm.Message{Role: pick(r, llm.User, llm.Assistant, llm.Tool), Source: "elsewhere/model"}
	for range r.IntN(4) {
		media := pick(r, picture(), document(), sound(), &llm.Media{Type: "image/png"})
		m.Parts = append(m.Parts, pick(r,
			llm.Part{Kind: llm.TextPart, Text: randomText(r) + pick(r, "", "\xff")},
			llm.Part{Kind: llm.ReasoningPart, Text: "foreign", Opaque: "anthropic:foreign"},
			llm.Part{Kind: llm.HostedPart, Opaque: `responses:{"type":"foreign"}`},
			llm.Part{Kind: llm.MediaPart, Media: media},
			llm.Part{Kind: llm.CallPart, Call: randomCall(r)},
			llm.Part{Kind: llm.ResultPart, Result: &llm.Result{CallID: randomCall(r).ID, Text: randomText(r), IsError: r.IntN(2) == 0, Media: pick(r, nil, []*llm.Media{media})}},
		))
	}
	return m
}

func TestAnyHistoryMovesBetweenAllVendors(t *testing.T) {
	var turn llmtest.Turn
	server := llmtest.NewServer(t, llmtest.Func(func(*llm.Request) llmtest.Turn { return turn }))
	var models []llm.Model
	for _, name := range vendors {
		models = append(models, open(t, name, llm.Options{BaseURL: server.URL}))
	}
	// accepted returns the body of a request that needed no second try.
	accepted := func(m llm.Model, req llm.Request) (string, llm.Message) {
		t.Helper()
		before := len(server.Bodies())
		got := collect(t.Context(), t, m, &req)
		bodies := server.Bodies()[before:]
		if got.err != nil || len(bodies) != 1 {
			t.Fatalf("%s: %v after %d requests: %.5000s", llm.Describe(m).Name, got.err, len(bodies), bodies[0])
		}
		has(t, string(bodies[0]), "!foreign")
		return string(bodies[0]), got.Message
	}
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 1))
		req := llm.Request{Instructions: randomText(r), Tools: lookup(), Memo: &llm.Memo{}}
		m := pick(r, models...)
		for range 8 {
			for range r.IntN(3) {
				req.Messages = append(req.Messages, randomMessage(r))
			}
			turn = llmtest.Turn{Reasoning: pick(r, "", "Hm"), Text: pick(r, "", "Well")}
			for range r.IntN(3) {
				turn = turn.Call("f", `{"q":"a"}`)
			}
			if turn.Calls == nil {
				turn.Text = "Done"
			}
			m = pick(r, m, pick(r, models...))
			stored := snapshot(req.Messages)
			fresh := req
			fresh.Memo = nil
			whole, _ := accepted(m, fresh)
			grown, reply := accepted(m, req)
			if grown != whole {
				t.Fatalf("seed %d: a grown request differs from one encoded whole:\n%s\n%s", seed, grown, whole)
			}
			if snapshot(req.Messages) != stored {
				t.Fatalf("seed %d: the caller's messages were changed", seed)
			}
			req.Messages = append(req.Messages, reply)
			if len(reply.Calls()) > 0 && r.IntN(4) > 0 {
				req.Messages = append(req.Messages, answer(reply, randomText(r), pick(r, nil, []*llm.Media{picture(), sound()})...))
			}
		}
	}
}

func TestForeignIDsKeepCallsAndResultsPaired(t *testing.T) {
	ids := []string{strings.Repeat("c", 43), "functions.f:0", "functions_f_0", "functions:f.0"}
	reply, results := calling(), llm.Message{Role: llm.Tool}
	for i, id := range ids {
		reply.Parts = append(reply.Parts, calling(llm.NewCall(id, "f", fmt.Appendf(nil, `{"n":%d}`, i))).Parts...)
		results.Parts = slices.Insert(results.Parts, 0, llm.Part{Kind: llm.ResultPart, Result: &llm.Result{CallID: id, Text: fmt.Sprintf(`{"n":%d}`, i)}})
	}
	for _, name := range vendors {
		m, script, _ := fake(t, name, llmtest.Say("ok"))
		mustAsk(t, m, &llm.Request{Messages: []llm.Message{user("Hi"), reply, results, user("And then?")}})
		seen := script.Requests()[0].Messages
		for i, call := range seen[1].Calls() {
			equal(t, name, seen[2].Parts[i].Result.Text, string(call.Args))
		}
		equal(t, name+" results", len(seen[2].Parts), len(ids))
	}
}

func TestMediaReachesTheModelOrLeavesANote(t *testing.T) {
	reply := calling(llm.NewCall("a", "f", nil))
	history := []llm.Message{user("See", picture(), document(), sound()), reply, answer(reply, "Here", picture(), sound())}
	for name, want := range map[string]string{
		"compatible/test": "png pdf wav png wav", "gemini/gemini-3.8-flash": "png pdf wav png wav", "gemini/gemini-2.5-flash": "png pdf wav png wav",
		"openai/gpt-6-sol": "png pdf png", "anthropic/claude-fable-5-1": "png pdf png", "deepseek/deepseek-v4-pro": "",
	} {
		m, script, server := fake(t, name, llmtest.Say("ok"))
		mustAsk(t, m, &llm.Request{Messages: history})
		var types []string
		for _, msg := range script.Requests()[0].Messages {
			for _, p := range msg.Parts {
				items := []*llm.Media{p.Media}
				if p.Result != nil {
					items = p.Result.Media
				}
				for _, item := range items {
					if item != nil {
						types = append(types, item.Type[len(item.Type)-3:])
					}
				}
			}
		}
		equal(t, name, strings.Join(types, " "), want)
		equal(t, name+" notes", strings.Count(string(server.Bodies()[0]), "was left out"), 5-len(types))
	}
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAnyTextArrivesWholeHoweverTheBodyIsRead(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 1))
	for range 200 {
		text := "a" + randomText(r)
		m := offline(t, wires["anthropic"], transport(func(req *http.Request) (*http.Response, error) {
			data, _ := io.ReadAll(req.Body)
			again, _ := req.GetBody()
			if err := iotest.TestReader(again, data); err != nil || int64(len(data)) != req.ContentLength {
				t.Errorf("a body of %d bytes, declared as %d: %v", len(data), req.ContentLength, err)
			}
			var body struct {
				Messages []struct{ Content []struct{ Text string } }
			}
			if err := json.Unmarshal(data, &body); err != nil || body.Messages[0].Content[0].Text != text {
				t.Errorf("%q was sent as %s: %v", text, data, err)
			}
			return canned(samples["anthropic"].reply("ok")).RoundTrip(req)
		}))
		mustAsk(t, m, &llm.Request{Messages: []llm.Message{user(text)}})
	}
}

func TestAHistoryIsHeldInMemoryOnce(t *testing.T) {
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	eachWire(t, func(t *testing.T, format, name string) {
		const turns = 1000
		m, req := offline(t, name, canned(samples[format].reply("ok"))), &llm.Request{Messages: longHistory(turns), Memo: &llm.Memo{}}
		before := live()
		mustAsk(t, m, req)
		if kept := (live() - before) / turns; kept > len(record)/4 {
			t.Errorf("the memo keeps %d bytes for each result of %d", kept, len(record))
		}
		runtime.KeepAlive(req)
	})
}

var record = strings.Repeat("The \"naïve\" café in 東京 sold 42 items, up from a year ago.\n", 64)

func longHistory(turns int) []llm.Message {
	history := []llm.Message{user("Hi")}
	for i := range turns {
		reply := calling(llm.NewCall(fmt.Sprint("call_", i), "f", []byte(`{"q":"a"}`)))
		history = append(history, reply, answer(reply, record))
	}
	return history
}

func snapshot(messages []llm.Message) string {
	var text strings.Builder
	for _, m := range messages {
		for _, p := range m.Parts {
			fmt.Fprintln(&text, m.Role, p, p.Call, p.Result)
		}
	}
	return text.String()
}
