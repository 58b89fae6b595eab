package providers_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// A promptCache follows Anthropic's published rules: a prefix is stored only at
// a mark and from 1,024 tokens on, and each mark looks back 20 blocks for one.
type promptCache map[[32]byte]bool

// blocks lists tools, instructions and content in the order in which they are cached.
func blocks(t *testing.T, body []byte) []map[string]any {
	var req struct {
		Tools, System []map[string]any
		Messages      []map[string]any
	}
	if err := json.Unmarshal(body, &req); err != nil {
		t.Error(err)
	}
	list := append(req.Tools, req.System...)
	for _, m := range req.Messages {
		content, isList := m["content"].([]any)
		calls, _ := m["tool_calls"].([]any)
		if !isList {
			content = []any{map[string]any{"text": m["content"]}}
		}
		for _, block := range append(content, calls...) {
			list = append(list, block.(map[string]any))
		}
	}
	return list
}

func (c promptCache) charge(list []map[string]any) (u llm.Usage) {
	var keys [][32]byte
	var sizes, marks []int
	prefix := sha256.New()
	for i, block := range list {
		if block["cache_control"] != nil {
			marks = append(marks, i)
		}
		delete(block, "cache_control")
		data, _ := json.Marshal(block) // it came from JSON
		prefix.Write(data)
		u.Input += len(data) / 4
		keys, sizes = append(keys, [32]byte(prefix.Sum(nil))), append(sizes, u.Input)
	}
	for _, mark := range marks {
		for i := max(0, mark-19); i <= mark; i++ {
			if c[keys[i]] {
				u.CacheRead = max(u.CacheRead, sizes[i])
			}
		}
	}
	for _, mark := range marks {
		if sizes[mark] >= 1024 {
			c[keys[mark]], u.CacheWrite = true, max(0, sizes[mark]-u.CacheRead)
		}
	}
	u.Output = 1
	return u
}

func TestALongRunIsMostlyCacheReads(t *testing.T) {
	for _, name := range []string{"anthropic/claude-sonnet-5-5", "openrouter/anthropic/claude-sonnet-5.5"} {
		for _, width := range []int{1, 12} { // twelve calls and their results are past the look-back
			t.Run(fmt.Sprint(name, "/", width), func(t *testing.T) {
				cache, turns := promptCache{}, 0
				var server *llmtest.Server
				model := llmtest.Func(func(*llm.Request) llmtest.Turn {
					turn := llmtest.Turn{Reasoning: "Hm", Text: "Next", Usage: cache.charge(blocks(t, server.Bodies()[turns]))}
					if turns++; turns < 30 {
						for range width {
							turn = turn.Call("f", "{}")
						}
					}
					return turn
				})
				server = llmtest.NewServer(t, model)
				tool := rein.Func("f", "Finds.", func(context.Context, struct{}) (string, error) { return record[:64*(48/width)], nil })
				agent := &rein.Agent{Model: open(t, name, llm.Options{BaseURL: server.URL}), Instructions: strings.Repeat("Be careful. ", 400), Tools: []rein.Toolset{tool}}
				res, err := agent.Run(t.Context(), "Go through the records", nil)
				if err != nil || len(server.Bodies()) != 30 || res.Cost == nil {
					t.Fatalf("%v after %d requests", err, len(server.Bodies()))
				}
				share := float64(res.Usage.CacheRead) / float64(res.Usage.Input)
				if t.Logf("%.1f%% of input was read from the cache", 100*share); share < 0.9 {
					t.Fail()
				}
			})
		}
	}
}

func TestTheSameRequestIsAlwaysTheSameBytes(t *testing.T) {
	eachWire(t, func(t *testing.T, _, name string) {
		options := map[string]any{"a": 1, "b": 2, "c": 3, "d": 4}
		req := &llm.Request{Instructions: "Be brief", Tools: lookup(), Messages: longHistory(2),
			Settings: llm.Settings{Extra: options, Hosted: []llm.HostedTool{{Name: llm.WebSearch, Options: options}}}}
		first := sent(t, name, req)
		for range 5 {
			equal(t, "body", sent(t, name, req), first)
		}
	})
}
