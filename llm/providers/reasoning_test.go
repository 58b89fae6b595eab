package providers_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func thinking() llmtest.Turn {
	return llmtest.Turn{Reasoning: "A private thought"}.Call("f", `{"q":"a"}`).Call("f", `{"q":"b"}`)
}

func TestReasoningGoesBackToItsSourceAlone(t *testing.T) {
	for name, sign := range map[string]string{
		"anthropic/claude-fable-5-1": `"signature"`, "openai/gpt-6-sol": `"encrypted_content"`,
		"gemini/gemini-3.8-flash": `"thoughtSignature"`, "deepseek/deepseek-v4-pro": `"reasoning_content":"A private`,
	} {
		t.Run(name, func(t *testing.T) {
			m, _, _ := fake(t, name, thinking())
			req := &llm.Request{Messages: followUp(t, mustAsk(t, m, nil).Reply)}
			has(t, sent(t, name, req), sign, "!skip_thought", `!"text":""`)
			other := sent(t, name+"-other", req)
			has(t, other, "!private")
			if !strings.Contains(other, `"thoughtSignature":"skip_thought_signature_validator"`) {
				has(t, other, "!"+sign)
			}
		})
	}
}

func TestThinkingIsDroppedWhenItsPrefixChanges(t *testing.T) {
	m, _, server := fake(t, "anthropic/claude-fable-5-1", thinking(), llmtest.Say("a"), thinking(), llmtest.Say("b"))
	history := followUp(t, mustAsk(t, m, nil).Reply)

	mustAsk(t, m, &llm.Request{Instructions: "New", Messages: history, Rebased: len(history)})
	equal(t, "requests when the change is declared", len(server.Bodies()), 2)
	has(t, string(server.Bodies()[1]), "!signature")

	req := &llm.Request{Instructions: "New", Messages: history, Memo: &llm.Memo{}}
	reply := mustAsk(t, m, req).Message
	equal(t, "requests when it is not", len(server.Bodies()), 4)
	req.Messages = append(history, reply, answer(reply, "done"))
	mustAsk(t, m, req)
	equal(t, "requests once that is known", len(server.Bodies()), 5)
	equal(t, "later thinking that is kept", strings.Count(string(server.Bodies()[4]), "signature"), 1)
}

func TestUnsignedThinkingIsNotReplayed(t *testing.T) {
	got := decode(t, "anthropic", sse(`{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"Hm"}}`,
		`{"type":"content_block_stop","index":0}`, `{"type":"message_delta","delta":{"stop_reason":"max_tokens"}}`))
	has(t, sent(t, wires["anthropic"], &llm.Request{Messages: followUp(t, got.Reply)}), "!thinking")
}

func TestAReasoningItemNeedsItsContentAndItsFollower(t *testing.T) {
	const (
		bare   = `{"type":"reasoning","id":"rs_1","summary":[]}`
		full   = `{"type":"reasoning","id":"rs_1","status":"completed","encrypted_content":"secret"}`
		call   = `{"type":"function_call","id":"fc_1","call_id":"a","name":"f","arguments":"{}"}`
		phased = `{"type":"message","id":"msg_1","phase":"commentary","content":[{"type":"output_text","text":"Looking"}]}`
	)
	for items, want := range map[string][]string{
		bare + "," + call:                {"!rs_1", "!fc_1"},
		bare + "," + phased:              {"!rs_1", "!msg_1", `"phase":"commentary"`},
		full:                             {"!rs_1"},
		full + "," + phased + "," + call: {`{"type":"reasoning","id":"rs_1","encrypted_content":"secret","summary":[]},{"type":"message"`, "msg_1", "fc_1"},
	} {
		got := decode(t, "responses", sse(`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"max_output_tokens"},"output":[`+items+`]}}`))
		h := serve(t, respond(200, samples["responses"].reply("ok")))
		mustAsk(t, h.model(t, wires["responses"]), &llm.Request{Messages: followUp(t, got.Reply)})
		has(t, h.last(), want...)
	}
}

func TestAPausedTurnGoesOnOrIsClosed(t *testing.T) {
	got := decode(t, "anthropic", sse(`{"type":"content_block_start","index":0,"content_block":{"type":"server_tool_use","id":"srvtoolu_1","name":"web_search","input":{}}}`,
		`{"type":"content_block_delta","index":0,"delta":{"partial_json":"{\"query\":\"a\"}"}}`, `{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"pause_turn"}}`))
	history := followUp(t, got.Reply)
	has(t, sent(t, wires["anthropic"], &llm.Request{Messages: history}), `"input":{"query":"a"}}]}]}`)
	has(t, sent(t, wires["anthropic"], &llm.Request{Messages: append(history, user("Stop that"))}), "!srvtoolu_1")
}

func TestHostedToolsBringCitationsAndNoCalls(t *testing.T) {
	root := testenv.Shared(t, "recordings")
	for format, name := range map[string]string{"chat": "xiaomi-web-search-annotations", "responses": "openai-web-search-citations",
		"anthropic": "anthropic-web-search", "gemini": "google-search-grounding"} {
		got := decode(t, format, string(readFile(t, filepath.Join(root, format, name, "response.sse"))))
		urls := ""
		for _, p := range got.Message.Parts {
			for _, c := range p.Citations {
				urls += c.URL
			}
		}
		has(t, urls, "http")
		equal(t, "stop", got.Stop, llm.StopEnd)
	}
}

func TestAGeneratedImageIsKept(t *testing.T) {
	for format, body := range map[string]string{
		"responses": `{"type":"response.completed","response":{"output":[{"type":"image_generation_call","id":"ig_1","result":"aW1n"}]}}`,
		"gemini":    `{"candidates":[{"content":{"parts":[{"inlineData":{"mimeType":"image/png","data":"aW1n"}}]},"finishReason":"STOP"}]}`,
	} {
		parts := decode(t, format, sse(body)).Message.Parts
		equal(t, format, parts[len(parts)-1].Media, &llm.Media{Type: "image/png", Data: []byte("img")})
	}
}

func TestRefusalsThatAChangedRequestCanAnswer(t *testing.T) {
	for _, c := range []struct {
		format, refusal, gone string
		req                   llm.Request
	}{
		{"responses", "Your organization must be verified to generate reasoning summaries.", `"summary"`, llm.Request{Settings: llm.Settings{Effort: "low"}}},
		{"anthropic", "a final `assistant` message must start with a thinking block", `"thinking"`, llm.Request{Settings: llm.Settings{Effort: "low"}}},
		{"chat", "temperature is not supported with this model", `"temperature"`, llm.Request{Settings: llm.Settings{Temperature: new(0.2)}}},
		{"anthropic", "Could not process image", `"base64"`, llm.Request{Messages: []llm.Message{user("See", picture()), llm.NewMessage(llm.Assistant, "Seen"), user("And?")}}},
		{"anthropic", "tools.0.custom.input_schema: JSON schema is invalid", `"q":{`, llm.Request{Tools: lookup()}},
		{"chat", "response_format is unavailable", `"response_format"`, llm.Request{Output: &llm.Output{Schema: lookup()[0].Schema}}},
	} {
		refuse := respond(400, `{"error":{"message":"`+c.refusal+`"}}`)
		h := serve(t, refuse, respond(200, samples[c.format].reply("ok")))
		mustAsk(t, h.model(t, wires[c.format]), &c.req)
		has(t, h.bodies[0], c.gone)
		has(t, h.last(), "!"+c.gone)

		h = serve(t, refuse)
		has(t, failure(t, ask(t, h.model(t, wires[c.format]), &c.req).err, llm.ErrInvalidRequest, false).Message, c.refusal)
		if len(h.bodies) > 3 {
			t.Errorf("%q was tried %d times", c.refusal, len(h.bodies))
		}
	}
}

func TestRefusedAttachmentOfTheNewestInputIsAnError(t *testing.T) {
	h := serve(t, respond(400, `{"error":{"message":"This model does not support image input"}}`), respond(200, samples["chat"].reply("ok")))
	req := &llm.Request{Messages: []llm.Message{user("What is this?", picture())}}
	has(t, failure(t, ask(t, h.model(t, wires["chat"]), req).err, llm.ErrInvalidRequest, false).Message, "image input")
}
