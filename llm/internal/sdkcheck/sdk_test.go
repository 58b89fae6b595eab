package sdkcheck

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	claude "github.com/anthropics/anthropic-sdk-go/v2"
	claudeoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/google/go-cmp/cmp"
	oai "github.com/openai/openai-go/v3"
	oaioption "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/openai/openai-go/v3/shared"
	"google.golang.org/genai"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/anthropic"
	"github.com/rein/rein/llm/gemini"
	"github.com/rein/rein/llm/openai"
)

// In each test both sides send a question with an image and a PDF, read the same
// recorded reply in their own way, and answer its calls.

const (
	key          = "test-key"
	instructions = "Be brief."
	question     = "What is \"this\"?"
	result       = "Sunny,\n40 °C"
)

var (
	image, pdf = []byte("an image"), []byte("a document")
	properties = map[string]any{"city": map[string]any{"type": "string"}}
	schema     = map[string]any{"type": "object", "properties": properties, "required": []string{"city"}, "additionalProperties": false}
)

func encoded(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

// A tap answers with a recording and keeps the last request. It opens no socket.
type tap struct {
	reply []byte
	last  struct {
		URL    string
		Header map[string]string
		Body   any
	}
}

func newTap(t *testing.T, recording string) *tap {
	for _, name := range []string{"OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"} {
		t.Setenv(name, "")
		check(t, os.Unsetenv(name))
	}
	data, err := os.ReadFile(filepath.Join(testenv.Shared(t, "recordings"), recording, "response.sse"))
	check(t, err)
	return &tap{reply: data}
}

func (p *tap) client() *http.Client { return &http.Client{Transport: p} }

func (p *tap) RoundTrip(r *http.Request) (*http.Response, error) {
	p.last.URL, p.last.Header, p.last.Body = r.URL.String(), map[string]string{}, nil
	for _, name := range []string{"Content-Type", "Authorization", "X-Api-Key", "X-Goog-Api-Key", "Anthropic-Version"} {
		p.last.Header[name] = r.Header.Get(name)
	}
	return &http.Response{StatusCode: http.StatusOK, Request: r, Header: http.Header{"Content-Type": {"text/event-stream"}},
		Body: io.NopCloser(bytes.NewReader(p.reply))}, json.NewDecoder(r.Body).Decode(&p.last.Body)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// compare has Rein hold the conversation that the SDK has just held. Same
// rewrites the forms that differ and mean the same, in either body.
func (p *tap) compare(t *testing.T, m llm.Model, same func(map[string]any)) {
	t.Helper()
	sdk := p.last
	raw, err := json.Marshal(schema)
	check(t, err)
	req := &llm.Request{
		Instructions: instructions, Tools: []llm.ToolSpec{{Name: "weather", Description: "Looks.", Schema: raw}}, Output: &llm.Output{Schema: raw},
		Settings: llm.Settings{Effort: "high", MaxOutputTokens: 4000},
		Messages: []llm.Message{llm.NewMessage(llm.User, question, &llm.Media{Type: "image/png", Data: image}, &llm.Media{Type: "application/pdf", Data: pdf})},
	}
	for range 2 {
		var reply *llm.Reply
		for chunk, err := range m.Stream(t.Context(), req) {
			check(t, err)
			reply = chunk.Reply
		}
		results := llm.Message{Role: llm.Tool}
		for _, call := range reply.Message.Calls() {
			results.Parts = append(results.Parts, llm.Part{Kind: llm.ResultPart, Result: &llm.Result{CallID: call.ID, Name: call.Name, Text: result}})
		}
		req.Messages = append(req.Messages, reply.Message, results)
	}
	walk(sdk.Body, same)
	walk(p.last.Body, same)
	if diff := cmp.Diff(sdk, p.last); diff != "" {
		t.Errorf("(-SDK +Rein):\n%s", diff)
	}
}

func walk(value any, edit func(map[string]any)) {
	switch v := value.(type) {
	case map[string]any:
		edit(v)
		for _, child := range v {
			walk(child, edit)
		}
	case []any:
		for _, child := range v {
			walk(child, edit)
		}
	}
}

func TestChatCompletions(t *testing.T) {
	p := newTap(t, "chat/openai-parallel-tools")
	client := oai.NewClient(oaioption.WithAPIKey(key), oaioption.WithHTTPClient(p.client()))
	params := oai.ChatCompletionNewParams{
		Model: "gpt-5", ReasoningEffort: "high", MaxCompletionTokens: oai.Int(4000),
		StreamOptions: oai.ChatCompletionStreamOptionsParam{IncludeUsage: oai.Bool(true)},
		Tools:         []oai.ChatCompletionToolUnionParam{oai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{Name: "weather", Description: oai.String("Looks."), Parameters: schema})},
		ResponseFormat: oai.ChatCompletionNewParamsResponseFormatUnion{OfJSONSchema: &shared.ResponseFormatJSONSchemaParam{
			JSONSchema: shared.ResponseFormatJSONSchemaJSONSchemaParam{Name: "answer", Schema: schema, Strict: oai.Bool(true)}}},
		Messages: []oai.ChatCompletionMessageParamUnion{oai.SystemMessage(instructions), oai.UserMessage([]oai.ChatCompletionContentPartUnionParam{
			oai.TextContentPart(question),
			oai.ImageContentPart(oai.ChatCompletionContentPartImageImageURLParam{URL: "data:image/png;base64," + encoded(image)}),
			oai.FileContentPart(oai.ChatCompletionContentPartFileFileParam{Filename: oai.String("document.pdf"), FileData: oai.String("data:application/pdf;base64," + encoded(pdf))}),
		})},
	}
	for range 2 {
		var all oai.ChatCompletionAccumulator
		stream := client.Chat.Completions.NewStreaming(t.Context(), params)
		for stream.Next() {
			all.AddChunk(stream.Current())
		}
		check(t, stream.Err())
		params.Messages = append(params.Messages, all.Choices[0].Message.ToParam())
		for _, call := range all.Choices[0].Message.ToolCalls {
			params.Messages = append(params.Messages, oai.ToolMessage(result, call.ID))
		}
	}
	p.compare(t, openai.Chat("gpt-5", &llm.Options{APIKey: key, Client: p.client()}), func(o map[string]any) {
		if o["content"] == "" { // Rein always sends content, which some compatible hosts need
			delete(o, "content")
		}
		if args, ok := o["arguments"].(string); ok { // and stores arguments without spaces
			var compact bytes.Buffer
			check(t, json.Compact(&compact, []byte(args)))
			o["arguments"] = compact.String()
		}
	})
}

func TestResponses(t *testing.T) {
	p := newTap(t, "responses/openai-phase-encrypted-tool")
	client := oai.NewClient(oaioption.WithAPIKey(key), oaioption.WithHTTPClient(p.client()))
	params := responses.ResponseNewParams{
		Model: "gpt-6-sol", Instructions: oai.String(instructions), MaxOutputTokens: oai.Int(4000), Store: oai.Bool(false),
		Include:   []responses.ResponseIncludable{responses.ResponseIncludableReasoningEncryptedContent},
		Reasoning: shared.ReasoningParam{Effort: "high", Summary: "auto"},
		Tools:     []responses.ToolUnionParam{{OfFunction: &responses.FunctionToolParam{Name: "weather", Description: oai.String("Looks."), Parameters: schema, Strict: oai.Bool(false)}}},
		Text: responses.ResponseTextConfigParam{Format: responses.ResponseFormatTextConfigUnionParam{
			OfJSONSchema: &responses.ResponseFormatTextJSONSchemaConfigParam{Name: "answer", Schema: schema, Strict: oai.Bool(true)}}},
	}
	input := &params.Input.OfInputItemList
	*input = append(*input, responses.ResponseInputItemParamOfMessage(responses.ResponseInputMessageContentListParam{
		responses.ResponseInputContentParamOfInputText(question),
		{OfInputImage: &responses.ResponseInputImageParam{Detail: "auto", ImageURL: oai.String("data:image/png;base64," + encoded(image))}},
		{OfInputFile: &responses.ResponseInputFileParam{Filename: oai.String("document.pdf"), FileData: oai.String("data:application/pdf;base64," + encoded(pdf))}},
	}, "user"))
	for range 2 {
		stream := client.Responses.NewStreaming(t.Context(), params)
		for stream.Next() {
			switch event := stream.Current(); event.Type + " " + event.Item.Type {
			case "response.output_item.done reasoning":
				*input = append(*input, responses.ResponseInputItemUnionParam{OfReasoning: new(event.Item.AsReasoning().ToParam())})
			case "response.output_item.done message":
				*input = append(*input, responses.ResponseInputItemUnionParam{OfOutputMessage: new(event.Item.AsMessage().ToParam())})
			case "response.output_item.done function_call":
				output := &responses.ResponseInputItemFunctionCallOutputParam{CallID: oai.String(event.Item.CallID)}
				output.Output.OfString = oai.String(result)
				*input = append(*input, responses.ResponseInputItemUnionParam{OfFunctionCall: new(event.Item.AsFunctionCall().ToParam())},
					responses.ResponseInputItemUnionParam{OfFunctionCallOutput: output})
			}
		}
		check(t, stream.Err())
	}
	p.compare(t, openai.New("gpt-6-sol", &llm.Options{APIKey: key, Client: p.client()}), func(o map[string]any) {
		if delete(o, "logprobs"); o["type"] == "function_call" { // optional, and only echoed by the SDK
			delete(o, "status")
		}
	})
}

func TestAnthropic(t *testing.T) {
	p := newTap(t, "anthropic/anthropic-thinking-text-tool")
	client := claude.NewClient(claudeoption.WithAPIKey(key), claudeoption.WithHTTPClient(p.client()))
	params := claude.MessageNewParams{
		Model: "claude-sonnet-5-5", MaxTokens: 4000, System: []claude.TextBlockParam{{Text: instructions, CacheControl: claude.NewCacheControlEphemeralParam()}},
		Thinking:     claude.ThinkingConfigParamUnion{OfAdaptive: &claude.ThinkingConfigAdaptiveParam{Display: "summarized"}},
		OutputConfig: claude.OutputConfigParam{Effort: "high", Format: claude.JSONOutputFormatParam{Schema: schema}},
		Tools: []claude.ToolUnionParam{{OfTool: &claude.ToolParam{Name: "weather", Description: claude.String("Looks."),
			InputSchema: claude.ToolInputSchemaParam{Properties: properties, Required: []string{"city"}, ExtraFields: map[string]any{"additionalProperties": false}}}}},
		Messages: []claude.MessageParam{claude.NewUserMessage(claude.NewTextBlock(question),
			claude.NewImageBlockBase64("image/png", encoded(image)), claude.NewDocumentBlock(claude.Base64PDFSourceParam{Data: encoded(pdf)}))},
	}
	for range 2 {
		last := params.Messages[len(params.Messages)-1].OfUser.Content
		*last[len(last)-1].GetCacheControl() = claude.NewCacheControlEphemeralParam()
		var reply claude.Message
		stream := client.Messages.NewStreaming(t.Context(), params)
		for stream.Next() {
			check(t, reply.Accumulate(stream.Current()))
		}
		check(t, stream.Err())
		var results []claude.ContentBlockParamUnion
		for _, block := range reply.Content {
			if block.Type == "tool_use" {
				results = append(results, claude.NewToolResultBlock(block.ID, result, false))
			}
		}
		params.Messages = append(params.Messages, reply.ToParam(), claude.NewUserMessage(results...))
	}
	// By default Rein sends the older version and key header, which gateways know too.
	header := http.Header{"Anthropic-Version": {"2026-10-21"}, "Authorization": {"Bearer " + key}}
	p.compare(t, anthropic.New("claude-sonnet-5-5", &llm.Options{Header: header, Client: p.client()}), func(o map[string]any) {
		if delete(o, "caller"); o["is_error"] == false { // Rein leaves out these defaults
			delete(o, "is_error")
		}
	})
}

func TestGemini(t *testing.T) {
	p := newTap(t, "gemini/google-gemini3-parallel")
	client, err := genai.NewClient(t.Context(), &genai.ClientConfig{APIKey: key, Backend: genai.BackendGeminiAPI, HTTPClient: p.client(),
		HTTPOptions: genai.HTTPOptions{APIVersion: "v1beta"}})
	check(t, err)
	config := &genai.GenerateContentConfig{
		SystemInstruction: &genai.Content{Parts: []*genai.Part{{Text: instructions}}}, MaxOutputTokens: 4000,
		ThinkingConfig:   &genai.ThinkingConfig{IncludeThoughts: true, ThinkingLevel: genai.ThinkingLevelHigh},
		ResponseMIMEType: "application/json", ResponseJsonSchema: schema,
		Tools: []*genai.Tool{{FunctionDeclarations: []*genai.FunctionDeclaration{{Name: "weather", Description: "Looks.", ParametersJsonSchema: schema}}}},
	}
	contents := []*genai.Content{{Role: "user", Parts: []*genai.Part{{Text: question}, genai.NewPartFromBytes(image, "image/png"), genai.NewPartFromBytes(pdf, "application/pdf")}}}
	for range 2 {
		reply, results := &genai.Content{Role: "model"}, &genai.Content{Role: "user"}
		for chunk, err := range client.Models.GenerateContentStream(t.Context(), "gemini-3.8-flash", contents, config) {
			check(t, err)
			for _, part := range chunk.Candidates[0].Content.Parts {
				if call := part.FunctionCall; call != nil {
					reply.Parts = append(reply.Parts, part)
					results.Parts = append(results.Parts, &genai.Part{FunctionResponse: &genai.FunctionResponse{ID: call.ID, Name: call.Name, Response: map[string]any{"output": result}}})
				}
			}
		}
		contents = append(contents, reply, results)
	}
	p.compare(t, gemini.New("gemini-3.8-flash", &llm.Options{APIKey: key, Client: p.client()}), func(o map[string]any) {
		if system, ok := o["systemInstruction"].(map[string]any); ok { // the SDK fills in a role, which is optional
			delete(system, "role")
		}
	})
}
