package llmtest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash"
	"image"
	_ "image/gif" // for the limits on an image's size
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

// anthropic is Anthropic's Messages API.
type anthropic struct {
	*exchange
	// A thinking block is bound to all that came before its assistant turn,
	// apart from cache marks and other thinking.
	history   hash.Hash
	prefix    string
	dropStale bool

	ids             map[string]bool
	images, longest int

	blocks  int    // how many were started
	block   string // the type of the open one
	thought strings.Builder
}

type anthropicRequest struct {
	Model    string         `json:"model"`
	Version  string         `json:"anthropic_version"`
	System   jsontext.Value `json:"system"`
	Messages []struct {
		Role    string         `json:"role"`
		Content jsontext.Value `json:"content"`
	} `json:"messages"`
	Tools      []anthropicTool `json:"tools"`
	ToolChoice struct {
		Type string `json:"type"`
		Name string `json:"name"`
	} `json:"tool_choice"`
	MaxTokens   int      `json:"max_tokens"`
	Temperature *float64 `json:"temperature"`
	Stream      bool     `json:"stream"`
	Thinking    struct {
		Type    string `json:"type"`
		Budget  int    `json:"budget_tokens"`
		Binding object `json:"block_binding"`
	} `json:"thinking"`
	Output struct {
		Effort string       `json:"effort"`
		Format openAIFormat `json:"format"`
	} `json:"output_config"`
	CacheControl object `json:"cache_control"`
	Extra        object `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
}

type anthropicTool struct {
	Type         string         `json:"type"`
	Name         string         `json:"name"`
	Description  string         `json:"description"`
	Schema       jsontext.Value `json:"input_schema"`
	Strict       bool           `json:"strict"`
	CacheControl object         `json:"cache_control"`
	Options      object         `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
}

type anthropicBlock struct {
	Type      string         `json:"type"`
	Text      string         `json:"text"`
	Thinking  *string        `json:"thinking"`
	Signature string         `json:"signature"`
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	Input     jsontext.Value `json:"input"`
	CallID    string         `json:"tool_use_id"`
	Content   jsontext.Value `json:"content"`
	IsError   bool           `json:"is_error"`
	Source    struct {
		Type      string `json:"type"`
		MediaType string `json:"media_type"`
		Data      string `json:"data"`
	} `json:"source"`
	CacheControl object `json:"cache_control"`
}

func anthropicRules(strict bool) schemaRules {
	rules := schemaRules{objectRoot: true, plainRoot: true, closed: strict, acyclic: strict}
	if strict {
		rules.refused = []string{"oneOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "maxItems"}
	}
	return rules
}

func (a *anthropic) decode(r *http.Request, body []byte) {
	var in anthropicRequest
	a.unmarshal(body, &in)
	a.model, a.history, a.ids = in.Model, sha256.New(), map[string]bool{}
	a.settings(&in, cmp.Or(r.Header.Get("Anthropic-Version"), in.Version))
	for _, tool := range in.Tools {
		a.tool(tool)
	}
	for _, block := range blocks[anthropicBlock](&a.decoder, in.System, "text") {
		text, _ := a.content(block)
		a.instruct(text)
	}
	for i, msg := range in.Messages {
		role := llm.Role(msg.Role)
		a.require(role == llm.User || i > 0 && (role == llm.Assistant || role == "system"), "messages.%d: unexpected role %q.", i, role)
		content := blocks[anthropicBlock](&a.decoder, msg.Content, "text")
		a.require(len(content) > 0, "messages.%d: all messages must have non-empty content.", i)
		for _, block := range content {
			a.part(role, block)
		}
		if role != llm.Assistant {
			a.settle()
			a.prefix = fmt.Sprintf("%x", a.history.Sum(nil)[:8])
		} else if i == len(in.Messages)-1 && len(content) > 0 {
			a.require(content[len(content)-1].Type != "text" || !a.current(), "This model does not support assistant message prefill. The conversation must end with a user message.")
		}
	}
	a.require(a.longest <= 8000 && (a.longest <= 2000 || a.images <= 20), "An image's dimensions exceed the allowed size: 8000 pixels, or 2000 with more than 20 images.")
}

// current reports whether the model is one that takes no prefill and no forced tool.
func (a *anthropic) current() bool {
	return a.modelIs("claude-fable-5-", "claude-opus-5-5", "claude-sonnet-5-5")
}

func (a *anthropic) settings(in *anthropicRequest, version string) {
	a.require(version != "", "anthropic-version: header is required")
	a.require(in.Stream, "This server only streams: set stream to true.")
	a.require(in.MaxTokens > 0, "max_tokens: Field required")
	a.require(in.Temperature == nil || version < "2026-10-21" && !a.modelIs("claude-fable", "claude-opus-5-5"), "temperature: not supported by this model or API version.")
	if in.Thinking.Type == "enabled" {
		a.require(!a.modelIs("claude-fable", "claude-opus-5", "claude-opus-4-7", "claude-opus-4-8"), `thinking.type: "enabled" is not supported by this model.`)
		a.require(in.Thinking.Budget >= 1024 && in.Thinking.Budget < in.MaxTokens, "thinking.budget_tokens must be at least 1024 and less than max_tokens.")
	}
	a.require(in.Thinking.Type != "disabled" || !a.modelIs("claude-fable", "claude-opus-5-5"), `thinking.type: "disabled" is not supported by this model.`)
	a.require(in.Output.Effort != "none" && in.Output.Effort != "minimal", "output_config.effort: must be low, medium, high, xhigh or max.")
	choice := in.ToolChoice.Type
	a.require(choice != "any" && choice != "tool" || !a.current(), "tool_choice: type %q is not supported by this model.", choice)
	a.countMark(in.CacheControl)
	a.dropStale = in.Thinking.Binding["prefix_mismatch_behavior"] == "drop_block"
	a.req.Settings = llm.Settings{
		Temperature: in.Temperature, Effort: in.Output.Effort, MaxOutputTokens: in.MaxTokens, Extra: in.Extra,
		ToolChoice: llm.ToolChoice{None: choice == "none", Required: choice == "any", Name: in.ToolChoice.Name},
	}
	if schema := in.Output.Format.Schema; len(schema) > 0 {
		rules := anthropicRules(true)
		rules.objectRoot, rules.plainRoot = false, false
		a.checkSchema("output_config.format", schema, rules)
		a.req.Output = &llm.Output{Schema: []byte(schema)}
	}
}

// bind adds facts to the history that thinking is bound to.
func (a *anthropic) bind(facts ...string) {
	fmt.Fprintln(a.history, a.sign(facts...))
}

func canonical(value jsontext.Value) string {
	value = value.Clone()
	_ = value.Canonicalize() // it was read as JSON, or is absent
	return string(value)
}

func (a *anthropic) tool(tool anthropicTool) {
	a.countMark(tool.CacheControl)
	a.bind(tool.Type, tool.Name, tool.Description, canonical(tool.Schema))
	a.requireName("tool name", tool.Name, "_-", 128)
	if tool.Type != "" && tool.Type != "custom" {
		a.req.Hosted = append(a.req.Hosted, llm.HostedTool{Name: tool.Name, Options: tool.Options})
		return
	}
	a.checkSchema(tool.Name, tool.Schema, anthropicRules(tool.Strict))
	a.addTool(tool.Name, tool.Description, tool.Schema)
}

func (a *anthropic) part(role llm.Role, block anthropicBlock) {
	switch {
	case role == llm.Assistant && block.Type != "text":
		a.assistantPart(block)
	case role == llm.User && block.Type == "tool_result":
		a.countMark(block.CacheControl)
		a.bind("result", block.CallID, fmt.Sprint(block.IsError))
		result := &llm.Result{CallID: block.CallID, IsError: block.IsError}
		if string(block.Content) == `""` {
			block.Content = nil
		}
		for _, inner := range blocks[anthropicBlock](&a.decoder, block.Content, "text") {
			text, media := a.content(inner)
			result.Text += text
			if media != nil {
				result.Media = append(result.Media, media)
			}
		}
		a.require(!result.IsError || result.Text != "" || result.Media != nil, "tool_result: content cannot be empty if is_error is true.")
		a.addResult(result)
	default:
		switch text, media := a.content(block); {
		case role == "system":
			a.instruct(text)
		case media != nil:
			a.addMedia(role, media)
		default:
			a.addText(role, text)
		}
	}
}

func (a *anthropic) assistantPart(block anthropicBlock) {
	a.countMark(block.CacheControl)
	switch block.Type {
	case "thinking", "redacted_thinking":
		a.require(block.CacheControl == nil, "%s.cache_control: Extra inputs are not permitted", block.Type)
		a.require(block.Thinking != nil || block.Type != "thinking", "thinking.thinking: Field required")
		thought := *cmp.Or(block.Thinking, new(""))
		signature, prefix, _ := strings.Cut(block.Signature, ".")
		a.requireSigned(signature == a.sign(thought), "Invalid `signature` in `%s` block.", block.Type)
		a.requireSigned(prefix == a.prefix || a.dropStale, "Invalid `signature` in `thinking` block: the block is bound to a different conversation.")
		a.add(llm.Assistant, llm.Part{Kind: llm.ReasoningPart, Text: thought, Opaque: block.Signature})
	case "tool_use":
		a.requireName("tool_use.id", block.ID, "_-", 256)
		a.requireName("tool_use.name", block.Name, "_-", 128)
		a.require(!a.ids[block.ID], "tool_use ids must be unique, and %q is repeated.", block.ID)
		a.ids[block.ID] = true
		a.bind("call", block.ID, block.Name, canonical(block.Input))
		a.addCall(block.ID, block.Name, block.Input)
	default:
		hosted := strings.HasSuffix(block.Type, "_tool_use") || strings.HasSuffix(block.Type, "_tool_result") || block.Type == "compaction"
		a.require(hosted, "An assistant message can't hold a block of type %q.", block.Type)
		a.add(llm.Assistant, llm.Part{Kind: llm.HostedPart, Text: block.Type})
	}
}

// content reads a block of text or media.
func (a *anthropic) content(block anthropicBlock) (string, *llm.Media) {
	a.countMark(block.CacheControl)
	source := block.Source
	a.bind(block.Type, block.Text, source.Data)
	switch {
	case block.Type == "image":
		media := a.media(source.MediaType, source.Data, imageTypes()...)
		a.require(len(source.Data) <= 5<<20, "image exceeds 5 MB maximum: %d bytes > 5242880 bytes", len(source.Data))
		size, _, _ := image.DecodeConfig(bytes.NewReader(media.Data)) // zero if unknown
		a.images, a.longest = a.images+1, max(a.longest, size.Width, size.Height)
		return "", media
	case block.Type == "document" && source.Type == "text":
		return source.Data, nil
	case block.Type == "document":
		return "", a.media(source.MediaType, source.Data, "application/pdf")
	case block.Type == "tool_reference":
		return "", nil
	}
	a.require(block.Type == "text", "Unexpected content block of type %q.", block.Type)
	a.require(strings.TrimSpace(block.Text) != "", "text content blocks must contain non-whitespace text")
	return block.Text, nil
}

func (a *anthropic) problem(err *llm.Error) (int, object) {
	code, failure := status(err), object{"message": err.Message}
	switch err.Kind {
	case llm.ErrOverloaded:
		code = max(529, err.Status)
	case llm.ErrQuota:
		failure["details"] = object{"error_code": "enforced_spend_limit_reached"}
	case llm.ErrContextOverflow:
		failure["message"] = "prompt is too long: " + err.Message
	}
	failure["type"] = cmp.Or(map[int]string{
		400: "invalid_request_error", 401: "authentication_error", 403: "permission_error", 404: "not_found_error",
		413: "request_too_large", 429: "rate_limit_error", 529: "overloaded_error",
	}[code], "api_error")
	return code, object{"type": "error", "error": failure, "request_id": "req_llmtest"}
}

func (a *anthropic) begin() {
	a.event("message_start", object{"message": object{
		"id": "msg_llmtest", "type": "message", "role": "assistant", "model": a.model, "content": []object{},
		"usage": object{"input_tokens": 0, "output_tokens": 0}, // known only at the end
	}})
	a.event("ping", nil)
}

func (a *anthropic) openBlock(block object) {
	a.closeBlock()
	a.event("content_block_start", object{"index": a.blocks, "content_block": block})
	a.block = block["type"].(string)
}

func (a *anthropic) delta(kind, field, value string) {
	a.event("content_block_delta", object{"index": a.blocks, "delta": object{"type": kind + "_delta", field: value}})
}

func (a *anthropic) closeBlock() {
	if a.block == "thinking" {
		a.delta("signature", "signature", a.sign(a.thought.String())+"."+a.prefix)
		a.thought.Reset()
	}
	if a.block != "" {
		a.event("content_block_stop", object{"index": a.blocks})
		a.block, a.blocks = "", a.blocks+1
	}
}

func (a *anthropic) reasoning(delta string) {
	if a.block != "thinking" {
		a.openBlock(object{"type": "thinking", "thinking": "", "signature": ""})
	}
	a.thought.WriteString(delta)
	a.delta("thinking", "thinking", delta)
}

func (a *anthropic) text(delta string) {
	if a.block != "text" {
		a.openBlock(object{"type": "text", "text": ""})
	}
	a.delta("text", "text", delta)
}

func (a *anthropic) call(call *llm.Call) {
	a.openBlock(object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": object{}})
	for _, piece := range split(arguments(call)) {
		a.delta("input_json", "partial_json", piece)
	}
	a.closeBlock()
}

func (a *anthropic) end(reply *llm.Reply) {
	a.closeBlock()
	reasons := map[llm.Stop]string{llm.StopEnd: "end_turn", llm.StopToolCalls: "tool_use", llm.StopLength: "max_tokens", llm.StopPause: "pause_turn"}
	u := reply.Usage
	a.event("message_delta", object{
		"delta": object{"stop_reason": cmp.Or(reasons[reply.Stop], string(reply.Stop))},
		"usage": object{
			"input_tokens": u.Input - u.CacheRead - u.CacheWrite, "cache_read_input_tokens": u.CacheRead, "cache_creation_input_tokens": u.CacheWrite,
			"output_tokens": u.Output, "output_tokens_details": object{"thinking_tokens": u.Reasoning},
		},
	})
	a.event("message_stop", nil)
}

func (a *anthropic) fail(body object) { a.event("error", body) }
