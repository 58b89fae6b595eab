package llmtest

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

// responses is OpenAI's Responses API. It stores nothing, as with store: false.
type responses struct {
	*exchange
	sequence int
	output   []object
	item     object          // the message or reasoning item being streamed
	written  strings.Builder // its text so far
}

type responsesRequest struct {
	Model        string         `json:"model"`
	Instructions string         `json:"instructions"`
	Input        jsontext.Value `json:"input"`
	Tools        []struct {
		Type string `json:"type"`
		openAIFunction
		Options object `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
	} `json:"tools"`
	ToolChoice  any      `json:"tool_choice"`
	Temperature *float64 `json:"temperature"`
	Reasoning   struct {
		Effort string `json:"effort"`
	} `json:"reasoning"`
	MaxTokens *int   `json:"max_output_tokens"`
	CacheKey  string `json:"prompt_cache_key"`
	Stream    bool   `json:"stream"`
	Text      struct {
		Format openAIFormat `json:"format"`
	} `json:"text"`
	Extra object `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
}

type responsesItem struct {
	Type      string           `json:"type"`
	ID        string           `json:"id"`
	Role      string           `json:"role"`
	Text      string           `json:"text"` // when the whole input is a string
	Content   jsontext.Value   `json:"content"`
	CallID    string           `json:"call_id"`
	Name      string           `json:"name"`
	Arguments string           `json:"arguments"`
	Output    jsontext.Value   `json:"output"`
	Summary   []responsesBlock `json:"summary"`
	Encrypted string           `json:"encrypted_content"`
}

type responsesBlock struct {
	Type       string `json:"type"`
	Text       string `json:"text"`
	Image      string `json:"image_url"`
	FileName   string `json:"filename"`
	FileData   string `json:"file_data"`
	Breakpoint object `json:"prompt_cache_breakpoint"`
}

func (r *responses) decode(_ *http.Request, body []byte) {
	var in responsesRequest
	r.unmarshal(body, &in)
	r.model = in.Model
	r.req.Instructions, r.req.CacheKey, r.req.Extra = in.Instructions, in.CacheKey, in.Extra
	r.openAISettings(in.Stream, in.Reasoning.Effort, in.Temperature)
	if in.MaxTokens != nil {
		r.require(*in.MaxTokens >= 16, "Invalid 'max_output_tokens': expected a value >= 16, but got %d.", *in.MaxTokens)
		r.req.MaxOutputTokens = *in.MaxTokens
	}
	for _, tool := range in.Tools {
		if tool.Type == "function" {
			r.require(tool.Strict != nil || !r.optional(tool.Parameters), "Tool %q has optional fields and does not say whether it is strict: OpenAI would make them required.", tool.Name)
			r.openAITool(tool.openAIFunction, 128)
		} else {
			r.req.Hosted = append(r.req.Hosted, llm.HostedTool{Name: tool.Type, Options: tool.Options})
		}
	}
	r.openAIChoice(in.ToolChoice, func(choice object) any { return choice["name"] })
	if in.Text.Format.Type == "json_schema" {
		r.openAIOutput(in.Text.Format)
	}

	items := blocks[responsesItem](&r.decoder, in.Input, "prompt")
	for i, item := range items {
		if item.Type == "reasoning" {
			followed := i+1 < len(items) && items[i+1].Type != "function_call_output" && cmp.Or(items[i+1].Role, "assistant") == "assistant"
			followed = followed && (item.ID == "" || items[i+1].ID != "" || !strings.HasPrefix(item.ID, "rs_"))
			r.require(followed, "Item '%s' of type 'reasoning' was provided without its required following item.", item.ID)
		}
		r.decodeItem(item)
	}
}

// optional reports whether a schema has more properties than it requires.
func (r *responses) optional(schema jsontext.Value) bool {
	var root struct {
		Properties object `json:"properties"`
		Required   []any  `json:"required"`
	}
	if len(schema) > 0 {
		r.unmarshal(schema, &root)
	}
	return len(root.Properties) > len(root.Required)
}

func (r *responses) decodeItem(item responsesItem) {
	switch item.Type {
	case "prompt":
		r.addText(llm.User, item.Text)
	case "", "message":
		r.message(item)
	case "reasoning":
		r.require(item.Summary != nil, "Missing required parameter: 'summary'.")
		id, signature, _ := strings.Cut(item.Encrypted, ".")
		r.requireSigned(signature == r.sign(id) && cmp.Or(item.ID, id) == id, "The encrypted content for item %s is missing or its signature could not be verified.", item.ID)
		part := llm.Part{Kind: llm.ReasoningPart, Opaque: item.Encrypted}
		for _, block := range item.Summary {
			part.Text += block.Text
		}
		r.add(llm.Assistant, part)
	case "function_call":
		r.require(item.CallID != "" && len(item.CallID) <= 64, "Invalid 'call_id' %q: it must have 1 to 64 characters.", item.CallID)
		r.require(item.ID == "" || strings.HasPrefix(item.ID, "fc"), "Invalid 'id' %q: expected an ID that begins with 'fc'.", item.ID)
		r.requireName("function name", item.Name, "_-", 128)
		r.addCall(item.CallID, item.Name, []byte(item.Arguments))
	case "function_call_output":
		r.require(len(item.Output) > 0, "Missing required parameter: 'output'.")
		result := &llm.Result{CallID: item.CallID}
		for _, block := range blocks[responsesBlock](&r.decoder, item.Output, "input_text") {
			result.Text += block.Text
			if media := r.input(block); media != nil {
				result.Media = append(result.Media, media)
			}
		}
		r.addResult(result)
	default:
		r.require(strings.HasSuffix(item.Type, "_call") || item.Type == "tool_search_output" || item.Type == "mcp_list_tools" || strings.HasPrefix(item.Type, "compaction"), "Invalid item type %q.", item.Type)
		r.add(llm.Assistant, llm.Part{Kind: llm.HostedPart, Text: item.Type})
	}
}

func (r *responses) message(item responsesItem) {
	textType := "input_text"
	if item.Role == "assistant" {
		textType = "output_text"
	} else {
		r.settle()
		r.apart = true
	}
	content := blocks[responsesBlock](&r.decoder, item.Content, textType)
	r.require(len(content) > 0, "A %s message needs content.", item.Role)
	for _, block := range content {
		switch item.Role {
		case "assistant":
			r.require(block.Type == textType || block.Type == "refusal", "Invalid value: '%s'. Supported values are: 'output_text' and 'refusal'.", block.Type)
			r.addText(llm.Assistant, block.Text)
		case "user":
			r.addText(llm.User, block.Text)
			if media := r.input(block); media != nil {
				r.addMedia(llm.User, media)
			}
		default:
			r.require(item.Role == "system" || item.Role == "developer", "Invalid role %q.", item.Role)
			r.instruct(block.Text)
		}
	}
}

// input checks a block from the user or a tool, and returns its media, if any.
func (r *responses) input(block responsesBlock) *llm.Media {
	r.countMark(block.Breakpoint)
	switch block.Type {
	case "input_image":
		return r.dataURL(block.Image, imageTypes()...)
	case "input_file":
		return r.openAIFile(block.FileName, block.FileData)
	}
	r.require(block.Type == "input_text", "Invalid value: '%s'. Supported values are: 'input_text', 'input_image' and 'input_file'.", block.Type)
	return nil
}

func (r *responses) problem(err *llm.Error) (int, object) { return openAIProblem(err) }

func (r *responses) send(name string, fields object) {
	fields["sequence_number"] = r.sequence
	r.sequence++
	r.event("response."+name, fields)
}

// sendPart sends an event about the open item.
func (r *responses) sendPart(name string, fields object) {
	fields["item_id"], fields["output_index"] = r.item["id"], len(r.output)
	if index, ok := map[any]string{"reasoning": "summary_index", "message": "content_index"}[r.item["type"]]; ok {
		fields[index] = 0
	}
	r.send(name, fields)
}

func (r *responses) sendState(name, status string, fields object) {
	fields["id"], fields["object"], fields["model"], fields["status"], fields["output"] = "resp_llmtest", "response", r.model, status, r.output
	r.send(name, object{"response": fields})
}

func (r *responses) openItem(prefix string, item object) {
	r.closeItem()
	item["id"] = prefix + rand.Text()
	r.item = item
	r.send("output_item.added", object{"output_index": len(r.output), "item": item})
}

func (r *responses) closeItem() {
	switch text := r.written.String(); r.item["type"] {
	case nil:
		return
	case "reasoning":
		part := object{"type": "summary_text", "text": text}
		r.sendPart("reasoning_summary_text.done", object{"text": text})
		r.sendPart("reasoning_summary_part.done", object{"part": part})
		id := r.item["id"].(string)
		r.item["summary"], r.item["encrypted_content"] = []object{part}, id+"."+r.sign(id)
	case "message":
		r.sendPart("output_text.done", object{"text": text})
		r.sendPart("content_part.done", object{"part": outputText(text)})
		r.item["content"], r.item["status"] = []object{outputText(text)}, "completed"
	}
	r.send("output_item.done", object{"output_index": len(r.output), "item": r.item})
	r.output, r.item = append(r.output, r.item), nil
	r.written.Reset()
}

func outputText(text string) object {
	return object{"type": "output_text", "text": text, "annotations": []object{}}
}

func (r *responses) begin() { r.sendState("created", "in_progress", object{}) }

func (r *responses) reasoning(delta string) {
	if r.item["type"] != "reasoning" {
		r.openItem("rs_", object{"type": "reasoning", "summary": []object{}})
		r.sendPart("reasoning_summary_part.added", object{"part": object{"type": "summary_text", "text": ""}})
	}
	r.written.WriteString(delta)
	r.sendPart("reasoning_summary_text.delta", object{"delta": delta})
}

func (r *responses) text(delta string) {
	if r.item["type"] != "message" {
		r.openItem("msg_", object{"type": "message", "role": "assistant", "status": "in_progress", "content": []object{}})
		r.sendPart("content_part.added", object{"part": outputText("")})
	}
	r.written.WriteString(delta)
	r.sendPart("output_text.delta", object{"delta": delta})
}

func (r *responses) call(call *llm.Call) {
	r.openItem("fc_", object{"type": "function_call", "status": "in_progress", "call_id": call.ID, "name": call.Name, "arguments": ""})
	args := arguments(call)
	for _, piece := range split(args) {
		r.sendPart("function_call_arguments.delta", object{"delta": piece})
	}
	r.sendPart("function_call_arguments.done", object{"arguments": args})
	r.item["arguments"], r.item["status"] = args, "completed"
	r.closeItem()
}

func (r *responses) end(reply *llm.Reply) {
	r.closeItem()
	state, fields := "completed", object{"usage": openAIUsage(reply.Usage, "input", "output")}
	if reason, ok := map[llm.Stop]string{llm.StopLength: "max_output_tokens", llm.StopRefusal: "content_filter"}[reply.Stop]; ok {
		state, fields["incomplete_details"] = "incomplete", object{"reason": reason}
	}
	r.sendState(state, state, fields)
}

func (r *responses) fail(body object) {
	failure := body["error"].(object)
	r.sendState("failed", "failed", object{"error": object{"code": cmp.Or(failure["code"], "invalid_prompt"), "message": failure["message"]}})
}
