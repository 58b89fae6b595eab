package llmtest

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

// This file has what Chat Completions and Responses share.

type openAIFunction struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Parameters  jsontext.Value `json:"parameters"`
	Strict      *bool          `json:"strict"`
}

type openAIFormat struct {
	Type   string         `json:"type"`
	Name   string         `json:"name"`
	Schema jsontext.Value `json:"schema"`
	Strict bool           `json:"strict"`
}

func openAIRules(strict bool) schemaRules {
	rules := schemaRules{objectRoot: true, plainRoot: true, items: true, closed: strict, allRequired: strict}
	if strict {
		rules.refused = []string{"oneOf", "allOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}
	}
	return rules
}

func (d *decoder) openAITool(f openAIFunction, nameLimit int) {
	d.requireName("function name", f.Name, "_-", nameLimit)
	if len(f.Parameters) > 0 && string(f.Parameters) != "{}" && string(f.Parameters) != "null" {
		d.checkSchema(f.Name, f.Parameters, openAIRules(f.Strict != nil && *f.Strict))
	}
	d.addTool(f.Name, f.Description, f.Parameters)
}

func (d *decoder) openAIOutput(f openAIFormat) {
	d.requireName("response format name", f.Name, "_-", 64)
	d.checkSchema(f.Name, f.Schema, openAIRules(f.Strict))
	d.req.Output = &llm.Output{Name: f.Name, Schema: []byte(f.Schema)}
}

func (d *decoder) openAIChoice(choice any, named func(object) any) {
	switch choice := choice.(type) {
	case string:
		d.req.ToolChoice = llm.ToolChoice{None: choice == "none", Required: choice == "required" || choice == "any"}
		d.require(choice == "auto" || d.req.ToolChoice != llm.ToolChoice{}, "Invalid tool_choice %q.", choice)
	case object:
		d.req.ToolChoice.Name, _ = named(choice).(string)
		d.require(choice["type"] != "function" || d.req.ToolChoice.Name != "", "Invalid tool_choice: it names no function.")
	}
}

func (d *decoder) openAISettings(stream bool, effort string, temperature *float64) {
	d.require(stream, "This server only streams: set stream to true.")
	efforts := []string{"", "none", "minimal", "low", "medium", "high", "xhigh", "max"}
	d.require(slices.Contains(efforts, effort), "Invalid reasoning effort %q.", effort)
	d.require(temperature == nil || *temperature == 1 || effort == "none" || !d.modelIs("o1", "o3", "o4", "gpt-6"),
		"Unsupported parameter: 'temperature' is not supported with this model.")
	d.req.Effort, d.req.Temperature = effort, temperature
}

func (d *decoder) openAIFile(name, url string) *llm.Media {
	d.require(name != "", "Missing required parameter: 'filename'.")
	file := d.dataURL(url, "application/pdf")
	file.Name = name
	return file
}

func openAIProblem(err *llm.Error) (int, object) {
	message := err.Message
	if err.Kind == llm.ErrContextOverflow {
		message = "Your input exceeds the context window of this model: " + message
	}
	names := map[llm.ErrorKind][2]any{
		llm.ErrAuth:            {"invalid_request_error", "invalid_api_key"},
		llm.ErrRateLimit:       {"requests", "rate_limit_exceeded"},
		llm.ErrQuota:           {"insufficient_quota", "insufficient_quota"},
		llm.ErrOverloaded:      {"server_error", "server_is_overloaded"},
		llm.ErrContextOverflow: {"invalid_request_error", "context_length_exceeded"},
		llm.ErrInvalidRequest:  {"invalid_request_error", nil},
	}[err.Kind]
	names = cmp.Or(names, [2]any{"server_error", "server_error"})
	return status(err), object{"error": object{"message": message, "type": names[0], "code": names[1], "param": nil}}
}

// openAIUsage takes the words for input and output, which the two APIs choose differently.
func openAIUsage(u llm.Usage, in, out string) object {
	return object{
		in + "_tokens": u.Input, out + "_tokens": u.Output, "total_tokens": u.Input + u.Output,
		in + "_tokens_details":  object{"cached_tokens": u.CacheRead, "cache_write_tokens": u.CacheWrite},
		out + "_tokens_details": object{"reasoning_tokens": u.Reasoning},
	}
}
