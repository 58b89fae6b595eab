package llmtest_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/rein/rein/llm/llmtest"
)

// good has a request for each wire that the server takes.
var good = map[string]string{
	"chat": `{"model":"m","stream":true,"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","properties":{"q":{"type":"string"}}}}}],"messages":[
		{"role":"user","content":"Hi"},{"role":"assistant","tool_calls":[{"id":"abcdefghi","function":{"name":"f","arguments":"{}"}}]},
		{"role":"tool","tool_call_id":"abcdefghi","content":"1"},{"role":"user","content":"More"}]}`,
	"responses": `{"model":"m","stream":true,"tools":[{"type":"function","name":"f","strict":false,"parameters":{"type":"object","properties":{"q":{"type":"string"}}}}],"input":[
		{"role":"user","content":"Hi"},{"type":"function_call","call_id":"a","name":"f","arguments":"{}"},{"type":"function_call_output","call_id":"a","output":"1"}]}`,
	"anthropic": `{"model":"claude-opus-5-5","stream":true,"max_tokens":9,"tools":[{"name":"f","input_schema":{"type":"object"}}],"messages":[
		{"role":"user","content":"Hi"},{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":"1"}]}]}`,
	"gemini": `{"tools":[{"functionDeclarations":[{"name":"f","parametersJsonSchema":{"type":"object","additionalProperties":false}}]}],"contents":[
		{"role":"user","parts":[{"text":"Hi"}]},{"role":"model","parts":[{"functionCall":{"name":"f"},"thoughtSignature":"skip_thought_signature_validator"}]},
		{"role":"user","parts":[{"functionResponse":{"name":"f","response":{"output":"1"}}}]}]}`,
}

func TestServerRefusesWhatRealProvidersRefuse(t *testing.T) {
	server := llmtest.NewServer(t, always(llmtest.Say("ok")))
	for wire, body := range good {
		if status, answer := post(t, server, wire, body); status != http.StatusOK {
			t.Fatalf("%s: %d %s", wire, status, answer)
		}
	}
	const marked = `{"type":"text","text":"a","cache_control":{"type":"ephemeral"}},`
	for _, c := range []struct{ wire, from, to, want string }{
		{"chat", `"tool_call_id":"abcdefghi"`, `"tool_call_id":"b"`, "open tool call"},
		{"chat", `{"role":"tool","tool_call_id":"abcdefghi","content":"1"},`, ``, "its result"},
		{"chat", `abcdefghi`, strings.Repeat("a", 41), "1 to 40"},
		{"chat", `"arguments":"{}"`, `"arguments":"{\"a"`, "JSON object"},
		{"chat", `"name":"f"`, `"name":"catalog.get"`, "function name"},
		{"chat", `{"type":"string"}`, `{"type":"array"}`, "no items"},
		{"chat", `{"type":"string"}`, `{"$ref":"#/none"}`, "nowhere"},
		{"chat", `"content":"1"`, `"content":[{"type":"image_url"}]`, "can't hold"},
		{"chat", `"content":"Hi"`, "\"content\":\"\xff\"", "not valid"},
		{"chat", `"m"`, `"gpt-5.6"`, "/v1/responses"},
		{"chat", `"m"`, `"o3","max_tokens":5`, "max_completion_tokens"},
		{"chat", `"m"`, `"mistral-small"`, "after role 'tool'"},
		{"chat", `"m"`, `"mistral-small","max_completion_tokens":5`, "Extra inputs"},
		{"responses", `"strict":false`, `"strict":true`, "additionalProperties"},
		{"responses", `"strict":false,`, ``, "strict"},
		{"responses", `"m"`, `"gpt-6-sol","temperature":0.2`, "temperature"},
		{"responses", `"m"`, `"m","max_output_tokens":5`, "16"},
		{"responses", `"call_id":"a","output"`, `"call_id":"b","output"`, "open tool call"},
		{"responses", `{"type":"function_call",`, `{"type":"reasoning","id":"rs_1","summary":[]},{"type":"function_call","id":"fc_1",`, "encrypted content"},
		{"responses", `{"type":"function_call",`, `{"type":"reasoning","id":"rs_1","summary":[]},{"type":"function_call",`, "following item"},
		{"responses", `"output":"1"}`, `"output":"1"},{"type":"reasoning","summary":[]}`, "following item"},
		{"anthropic", `"a"`, `"functions.f:0"`, "tool_use.id"},
		{"anthropic", `"input":{}`, `"input":[]`, "JSON object"},
		{"anthropic", `{"type":"tool_use"`, `{"type":"text","text":""},{"type":"tool_use"`, "non-whitespace"},
		{"anthropic", `{"type":"tool_use"`, `{"type":"thinking","thinking":"","signature":"x"},{"type":"tool_use"`, "signature"},
		{"anthropic", `{"type":"tool_result"`, `{"type":"text","text":"a"},{"type":"tool_result"`, "its result"},
		{"anthropic", `"content":"Hi"`, `"content":[` + strings.Repeat(marked, 5) + `{"type":"text","text":"a"}]`, "maximum of 4"},
		{"anthropic", `"content":"Hi"`, `"content":[{"type":"image","source":{"media_type":"image/png","data":"R0lGODlh"}}]`, "appears to be image/gif"},
		{"anthropic", `"content":"1"}]}`, `"content":"1"}]},{"role":"assistant","content":"Well"}`, "prefill"},
		{"anthropic", `{"type":"object"}`, `{"type":"object","oneOf":[{}]}`, "at the root"},
		{"anthropic", `"max_tokens":9`, `"max_tokens":9,"tool_choice":{"type":"any"}`, "tool_choice"},
		{"anthropic", `"max_tokens":9`, `"max_tokens":9,"temperature":1`, "temperature"},
		{"anthropic", `"max_tokens":9,`, ``, "max_tokens"},
		{"gemini", `,"thoughtSignature":"skip_thought_signature_validator"`, ``, "missing a thought signature"},
		{"gemini", `skip_thought_signature_validator`, `eA==`, "Corrupted"},
		{"gemini", `validator"}`, `validator"},{"functionCall":{"name":"f"}}`, "its result"},
		{"gemini", `[{"text":"Hi"}]`, `[]`, "must not be empty"},
		{"gemini", `parametersJsonSchema`, `parameters`, "additionalProperties"},
		{"gemini", `"name":"f"`, `"name":"1f"`, "start with a letter"},
	} {
		status, answer := post(t, server, c.wire, strings.ReplaceAll(good[c.wire], c.from, c.to))
		if status/100 != 4 || !strings.Contains(answer, c.want) {
			t.Errorf("%s with %.80s in place of %s: got %d %.200s, want %q", c.wire, c.to, c.from, status, answer, c.want)
		}
	}
}
