package llmtest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

// gemini is Google's streamGenerateContent. Its fields may be in camel or snake case.
type gemini struct {
	*exchange
	unsigned  bool // a step of the current turn starts with a call that has no signature
	malformed bool // the reply has a call that can't be sent
	unnamed   int  // calls without an id
}

type geminiRequest struct {
	Contents []geminiContent `json:"contents"`
	System   geminiContent   `json:"systemInstruction"`
	Tools    []struct {
		Functions []struct {
			Name        string         `json:"name"`
			Description string         `json:"description"`
			OpenAPI     jsontext.Value `json:"parameters"`
			Schema      jsontext.Value `json:"parametersJsonSchema"`
		} `json:"functionDeclarations"`
		Hosted map[string]object `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
	} `json:"tools"`
	ToolConfig struct {
		Calling struct {
			Mode  string   `json:"mode"`
			Names []string `json:"allowedFunctionNames"`
		} `json:"functionCallingConfig"`
	} `json:"toolConfig"`
	Config struct {
		Temperature *float64       `json:"temperature"`
		MaxTokens   int            `json:"maxOutputTokens"`
		MimeType    string         `json:"responseMimeType"`
		Schema      jsontext.Value `json:"responseJsonSchema"`
		Thinking    struct {
			Level  string `json:"thinkingLevel"`
			Budget *int   `json:"thinkingBudget"`
		} `json:"thinkingConfig"`
	} `json:"generationConfig"`
	Extra object `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
}

type geminiContent struct {
	Role  string       `json:"role"`
	Parts []geminiPart `json:"parts"`
}

type geminiPart struct {
	Text      *string         `json:"text"`
	Thought   bool            `json:"thought"`
	Signature string          `json:"thoughtSignature"`
	Call      *geminiFunction `json:"functionCall"`
	Response  *geminiFunction `json:"functionResponse"`
	Inline    *struct {
		MimeType string `json:"mimeType"`
		Data     string `json:"data"`
	} `json:"inlineData"`
	Hosted object `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
}

type geminiFunction struct {
	ID       string         `json:"id"`
	Name     string         `json:"name"`
	Args     jsontext.Value `json:"args"`
	Response object         `json:"response"`
	Parts    []geminiPart   `json:"parts"`
}

func (g *gemini) decode(r *http.Request, body []byte) {
	var in geminiRequest
	g.unmarshal(body, &in, json.MatchCaseInsensitiveNames(true))
	model, streams := strings.CutSuffix(r.PathValue("action"), ":streamGenerateContent")
	g.require(streams && r.URL.Query().Get("alt") == "sse", "This server only streams: use :streamGenerateContent?alt=sse.")
	g.model = model
	g.settings(&in)
	for _, part := range in.System.Parts {
		g.instruct(*cmp.Or(part.Text, new("")))
	}
	for i, content := range in.Contents {
		role := map[string]llm.Role{"": llm.User, "user": llm.User, "model": llm.Assistant}[content.Role]
		g.require(role != "", "Please use a valid role: user, model.")
		g.require(len(content.Parts) > 0, "contents[%d].parts must not be empty.", i)
		g.apart = true
		for _, part := range content.Parts {
			g.require(part.Call == nil || i > 0 && in.Contents[i-1].Role != "model", "Please ensure that function call turn comes immediately after a user turn or after a function response turn.")
			g.part(role, part)
		}
		if role == llm.User {
			g.settle()
		}
	}
	g.requireSigned(!g.unsigned || g.modelIs("gemini-1", "gemini-2"), "Function call is missing a thought signature in functionCall parts.")
}

func (g *gemini) settings(in *geminiRequest) {
	config, calling := in.Config, in.ToolConfig.Calling
	g.require(config.Thinking.Level == "" || config.Thinking.Budget == nil, "Only one of thinking budget and thinking level can be set.")
	g.req.Settings = llm.Settings{
		Temperature: config.Temperature, Effort: strings.ToLower(config.Thinking.Level), MaxOutputTokens: config.MaxTokens, Extra: in.Extra,
		ToolChoice: llm.ToolChoice{None: calling.Mode == "NONE", Required: calling.Mode == "ANY"},
	}
	if calling.Mode == "ANY" && len(calling.Names) == 1 {
		g.req.ToolChoice = llm.ToolChoice{Name: calling.Names[0]}
	}
	if len(config.Schema) > 0 {
		g.require(config.MimeType == "application/json", "responseJsonSchema needs the responseMimeType application/json.")
		g.checkSchema("responseJsonSchema", config.Schema, schemaRules{})
		g.req.Output = &llm.Output{Schema: []byte(config.Schema)}
	}
	for _, tool := range in.Tools {
		for name, options := range tool.Hosted {
			g.req.Hosted = append(g.req.Hosted, llm.HostedTool{Name: name, Options: options})
		}
		for _, f := range tool.Functions {
			g.requireName("function name", f.Name, "_.:-", 128)
			g.require(strings.IndexAny(f.Name, "0123456789.:-") != 0, "Invalid function name %q: it must start with a letter or an underscore.", f.Name)
			schema := f.Schema
			if f.OpenAPI.Kind() == '{' {
				g.require(len(schema) == 0, "Only one of parameters and parametersJsonSchema can be set.")
				schema = f.OpenAPI
				refused := []string{"$ref", "$defs", "$schema", "const", "oneOf", "additionalProperties"}
				g.checkSchema(f.Name, schema, schemaRules{objectRoot: true, items: true, oneType: true, refused: refused})
			} else if len(schema) > 0 {
				g.checkSchema(f.Name, schema, schemaRules{objectRoot: true})
			}
			g.addTool(f.Name, f.Description, schema)
		}
	}
}

func (g *gemini) part(role llm.Role, part geminiPart) {
	signed := "" // what the signature is for: the name of a call, or nothing
	switch {
	case part.Call != nil:
		g.require(role == llm.Assistant, "A function call must be in a model turn.")
		signed = part.Call.Name
		g.unsigned = g.unsigned || len(g.open) == 0 && part.Signature == ""
		if part.Call.ID == "" {
			g.unnamed++
			part.Call.ID = fmt.Sprint("unnamed", g.unnamed)
		}
		if len(part.Call.Args) == 0 {
			part.Call.Args = []byte("{}")
		}
		g.addCall(part.Call.ID, part.Call.Name, part.Call.Args)
	case part.Response != nil:
		g.require(role == llm.User, "A function response must be in a user turn.")
		g.response(part.Response)
	case part.Inline != nil:
		g.addMedia(role, g.inline(part))
	case part.Text != nil && part.Thought:
		g.add(role, llm.Part{Kind: llm.ReasoningPart, Text: *part.Text})
	case part.Text != nil:
		g.require(*part.Text != "" || part.Signature != "", "Unable to submit request because it must have a text parameter.")
		g.addText(role, *part.Text)
	case part.Signature == "":
		g.require(role == llm.Assistant && len(part.Hosted) > 0, "A part must have one initialized data field.")
		g.add(role, llm.Part{Kind: llm.HostedPart})
	}
	if role == llm.User && part.Response == nil {
		g.unsigned = false // a new turn starts, and only the current one is checked
	}
	switch part.Signature {
	case "", g.sign(signed), skipSignature, base64.StdEncoding.EncodeToString([]byte(skipSignature)):
	default:
		g.requireSigned(false, "Corrupted thought signature.")
	}
}

const skipSignature = "skip_thought_signature_validator"

func (g *gemini) inline(part geminiPart) *llm.Media {
	return g.media(part.Inline.MimeType, part.Inline.Data, "image/png", "image/jpeg", "image/webp", "image/heic", "application/pdf", "text/*", "audio/*", "video/*")
}

func (g *gemini) response(f *geminiFunction) {
	g.require(f.Name != "" && f.Response != nil, "A function response needs a name, and an object as its response.")
	// Ids are optional, so a response without one answers the first open call of its name.
	for i, call := range g.open {
		if f.ID == "" && call.Name == f.Name && (g.results == nil || i < len(g.results) && g.results[i] == nil) {
			f.ID = call.ID
		}
	}
	result := &llm.Result{CallID: f.ID, Text: encode(f.Response), IsError: f.Response["error"] != nil}
	for _, value := range f.Response {
		if text, ok := value.(string); ok && len(f.Response) == 1 {
			result.Text = text
		}
	}
	for _, part := range f.Parts {
		g.require(part.Inline != nil && !g.modelIs("gemini-1", "gemini-2"), "A function response can hold only inline data, and only from Gemini 3 on.")
		if part.Inline != nil {
			result.Media = append(result.Media, g.inline(part))
		}
	}
	g.addResult(result)
	g.require(result.Name == f.Name, "The function response %q answers a call of another name.", f.Name)
}

func (g *gemini) problem(err *llm.Error) (int, object) {
	code, failure := status(err), object{"message": err.Message}
	switch err.Kind {
	case llm.ErrContextOverflow:
		failure["message"] = "The input token count exceeds the maximum number of tokens allowed: " + err.Message
	case llm.ErrOverloaded:
		failure["message"] = "The model is overloaded: " + err.Message
	case llm.ErrQuota:
		failure["message"] = "Your prepayment credits are depleted: " + err.Message
	}
	failure["code"] = code
	failure["status"] = cmp.Or(map[int]string{
		400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE",
	}[code], "INTERNAL")
	if err.RetryAfter > 0 {
		failure["details"] = []object{{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": fmt.Sprintf("%gs", err.RetryAfter.Seconds())}}
	}
	return code, object{"error": failure}
}

func candidate(part object) object {
	return object{"index": 0, "content": object{"role": "model", "parts": []object{part}}}
}

func (g *gemini) send(part object) { g.data(object{"candidates": []object{candidate(part)}}) }

func (g *gemini) begin()                 {}
func (g *gemini) reasoning(delta string) { g.send(object{"text": delta, "thought": true}) }
func (g *gemini) text(delta string)      { g.send(object{"text": delta}) }
func (g *gemini) fail(body object)       { g.data(body) }

func (g *gemini) call(call *llm.Call) {
	if g.malformed = g.malformed || call.Malformed != ""; g.malformed {
		return
	}
	part := object{"functionCall": object{"id": call.ID, "name": call.Name, "args": jsontext.Value(call.Args)}}
	if g.calls == 0 {
		part["thoughtSignature"] = g.sign(call.Name)
	}
	g.send(part)
}

func (g *gemini) end(reply *llm.Reply) {
	part := object{"text": ""}
	if g.calls == 0 {
		part["thoughtSignature"] = g.sign("")
	}
	last, u := candidate(part), reply.Usage
	last["finishReason"] = cmp.Or(map[llm.Stop]string{llm.StopLength: "MAX_TOKENS", llm.StopRefusal: "SAFETY"}[reply.Stop], "STOP")
	if g.malformed {
		last["finishReason"] = "MALFORMED_FUNCTION_CALL"
	}
	g.data(object{"candidates": []object{last}, "modelVersion": g.model, "usageMetadata": object{
		"promptTokenCount": u.Input, "cachedContentTokenCount": u.CacheRead, "candidatesTokenCount": u.Output - u.Reasoning,
		"thoughtsTokenCount": u.Reasoning, "totalTokenCount": u.Input + u.Output,
	}})
}
