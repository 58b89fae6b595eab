package rein_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/llm/providers"
)

// A rawHost answers with its bodies in order, and then with the last. It needs no socket.
type rawHost struct {
	status  int
	replies []string
	paths   []string
	sent    []string
}

func (h *rawHost) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	reply := h.replies[min(len(h.sent), len(h.replies)-1)]
	h.paths, h.sent = append(h.paths, r.URL.Path), append(h.sent, string(body))
	return &http.Response{StatusCode: max(h.status, http.StatusOK), Body: io.NopCloser(strings.NewReader(reply))}, err
}

func (h *rawHost) agent(model string, tools ...rein.Toolset) *rein.Agent {
	opts := &llm.Options{BaseURL: "http://model.invalid/v1", APIKey: "test-key", Client: &http.Client{Transport: h}}
	return &rein.Agent{Model: must(providers.New(model, opts)), Tools: tools}
}

func rawStream(events ...string) string {
	return "data: " + strings.Join(events, "\n\ndata: ") + "\n\n"
}

func TestFinishChunkThatComesTwiceRunsTheToolOnceAndKeepsItsUsage(t *testing.T) {
	const finish = `{"choices":[{"delta":{},"finish_reason":"tool_calls"}]`
	h := &rawHost{replies: []string{
		rawStream(`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"echo","arguments":"{}"}}]}}]}`,
			finish+`}`, finish+`,"usage":{"prompt_tokens":70,"completion_tokens":7}}`, "[DONE]"),
		rawStream(`{"choices":[{"delta":{"content":"ok"},"finish_reason":"stop"}]}`, "[DONE]"),
	}}
	events, res := collect(t, h.agent("compatible/m", echo("echo")), "Go", nil)
	check(t, res.Err())
	equal(t, "outcomes", outcomes(events), "echo:ok")
	equal(t, "usage", only[*rein.Reply](events)[0].Usage, llm.Usage{Input: 70, Output: 7})
}

func TestEmptyTextBetweenThinkingAndACallIsNotSentBack(t *testing.T) {
	block := func(i int, content string) string {
		return rawStream(fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, i, content), fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, i))
	}
	const end = `{"type":"message_delta","delta":{"stop_reason":%q}}`
	h := &rawHost{replies: []string{
		block(0, `{"type":"thinking","thinking":"Hm","signature":"c2ln"}`) + block(1, `{"type":"text","text":""}`) +
			block(2, `{"type":"tool_use","id":"a","name":"echo","input":{}}`) + rawStream(fmt.Sprintf(end, "tool_use")),
		block(0, `{"type":"text","text":"ok"}`) + rawStream(fmt.Sprintf(end, "end_turn")),
	}}
	must(h.agent("anthropic/claude-fable-5-1", echo("echo")).Run(t.Context(), "Go", nil))
	contains(t, h.sent[1], `"signature":"c2ln"`, `"tool_use"`)
	equal(t, "text blocks, which are the task and the result", strings.Count(h.sent[1], `"type":"text"`), 2)
	equal(t, "an empty text is sent", strings.Contains(h.sent[1], `"text":""`), false)
}

func TestCandidateWithNoPartsIsRetriedAndThenFailsWithNoTurnSaved(t *testing.T) {
	for _, content := range []string{``, `"content":{},`} {
		synctest.Test(t, func(t *testing.T) {
			h := &rawHost{replies: []string{rawStream(`{"candidates":[{` + content + `"finishReason":"MALFORMED_FUNCTION_CALL"}]}`)}}
			_, res := collect(t, h.agent("gemini/gemini-3.5-flash"), "Go", nil)
			equal(t, "stop", res.Stop, rein.Failed)
			equal(t, "requests", len(h.sent), 5)
			equal(t, "messages", len(res.Messages), 1)
		})
	}
}

func TestReasoningItemGoesOnlyWithTheIDOfItsFollower(t *testing.T) {
	const done = `{"type":"response.completed","response":{"status":"completed","output":[%s]}}`
	for id, kept := range map[string]bool{`"id":"fc_1",`: true, ``: false} {
		h := &rawHost{replies: []string{
			rawStream(fmt.Sprintf(done, `{"type":"reasoning","id":"rs_1","encrypted_content":"secret"},{"type":"function_call",`+id+`"call_id":"a","name":"echo","arguments":"{}"}`)),
			rawStream(fmt.Sprintf(done, `{"type":"message","id":"msg_1","content":[{"type":"output_text","text":"ok"}]}`)),
		}}
		must(h.agent("openai/gpt-5.6", echo("echo")).Run(t.Context(), "Go", nil))
		equal(t, "the default route", h.paths[0], "/v1/responses")
		contains(t, h.sent[0], `"strict":false`)
		equal(t, "the reasoning is sent when its follower has "+id, strings.Contains(h.sent[1], "rs_1"), kept)
	}
}

func TestSpentCreditFailsAtOnceByItsTypeOrItsCode(t *testing.T) {
	for _, fields := range []string{`"type":"insufficient_quota"`, `"type":"rate_limit_error","code":"credit_balance_exhausted"`, `"code":"insufficient_quota"`} {
		synctest.Test(t, func(t *testing.T) {
			h := &rawHost{status: http.StatusTooManyRequests, replies: []string{`{"error":{` + fields + `}}`}}
			if _, err := h.agent("openai/gpt-6-sol").Run(t.Context(), "Go", nil); !errors.Is(err, llm.ErrQuota) || len(h.sent) != 1 {
				t.Errorf("%s gave %v after %d requests", fields, err, len(h.sent))
			}
		})
	}
}

func TestErrorWhoseMessageIsAnObjectIsStillShown(t *testing.T) {
	h := &rawHost{status: http.StatusUnprocessableEntity, replies: []string{
		`{"object":"error","message":{"detail":[{"loc":["body","odd_field"],"msg":"Extra inputs are not permitted"}]}}`,
	}}
	_, res := collect(t, h.agent("mistral/mistral-medium-latest"), "Go", &rein.Options{Settings: llm.Settings{MaxOutputTokens: 99}})
	contains(t, res.Error.Message, "odd_field", "Extra inputs are not permitted")
	contains(t, h.sent[0], `"max_tokens":99`)
	equal(t, "OpenAI's name for the limit is sent", strings.Contains(h.sent[0], "max_completion_tokens"), false)
}

func TestLoneSurrogateInArgumentsIsNotSentBack(t *testing.T) {
	for vendor := range wires {
		server := llmtest.NewServer(t, llmtest.Script(say("ok")))
		history := []llm.Message{llm.NewMessage(llm.User, "One"), {Role: llm.Assistant, Parts: []llm.Part{
			{Kind: llm.CallPart, Call: &llm.Call{ID: "a", Name: "echo", Args: []byte(`{"q":"kept\ud83d"}`)}},
		}}}
		must((&rein.Agent{Model: client(t, vendor, server)}).Run(t.Context(), "Two", &rein.Options{History: history}))
		if body := string(server.Bodies()[0]); !strings.Contains(body, "kept") || strings.Contains(body, "ud83d") {
			t.Errorf("%s was sent %s", vendor, body)
		}
	}
}

func TestChangeOfToolsOrInstructionsDropsClaudesOlderThinking(t *testing.T) {
	for _, change := range []rein.Change{{Enable: []string{"late"}}, {Instructions: "Be brief."}} {
		late := echo("late")
		late.Deferred = true
		edit := tool("edit", rein.SideEffects, func(ctx context.Context) (any, error) { rein.CallFrom(ctx).Change(change); return "done", nil })
		thinking := llmtest.Turn{Reasoning: "Hm."}
		server := llmtest.NewServer(t, llmtest.Script(thinking.Call("edit", `{}`), thinking.Call("echo", `{}`), say("ok")))
		must((&rein.Agent{Model: client(t, "anthropic/claude-fable-5-1", server), Tools: toolsets(edit, late, echo("echo"))}).Run(t.Context(), "Go", nil))
		var signatures []int
		for _, body := range server.Bodies() {
			signatures = append(signatures, strings.Count(string(body), `"signature"`))
		}
		equal(t, "signatures in each request", fmt.Sprint(signatures), "[0 0 1]")
	}
}
