// Package gemini has the client for Google's generateContent format.
//
// Each thought signature goes back on the part that it came with. Calls that
// another model made are marked so that Gemini does not look for one.
package gemini

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/internal/catalog"
	"github.com/rein/rein/llm/internal/wire"
)

// New returns a model, by default at the Gemini API (v1beta) with the key in
// GOOGLE_API_KEY or GEMINI_API_KEY. For Vertex AI, give a Token and a base URL
// that ends in /publishers/google.
//
// It does no I/O and can't fail: the first request reports a missing key.
func New(name string, opts *llm.Options) llm.Model {
	name = strings.TrimPrefix(name, "models/")
	c := wire.New("gemini", name, opts, "image/png", "image/jpeg", "image/webp", "image/heic", "application/pdf", "audio/*", "video/*")
	d := &dialect{Client: c, name: name, generation: catalog.Version(name, "gemini")}
	c.Dialect = d
	c.Rules = wire.Rules{Route: "/models/" + name + ":streamGenerateContent?alt=sse", History: "contents", Tag: "gemini:",
		ResultMedia: func(mediaType string) bool {
			return d.generation >= 3 && slices.Contains([]string{"image/png", "image/jpeg", "image/webp", "application/pdf"}, mediaType)
		}}
	return c
}

// A dialect is the generateContent format for one model. The opaque data of a
// hosted step is its whole part. That of any other part is its signature, after
// the sign given for media and for a call that came with an id.
type dialect struct {
	*wire.Client
	name       string
	generation float64 // such as 2.5, or 0 if the model is no Gemini
}

const given = "#"

type object = map[string]any

func (d *dialect) Head(h *wire.Head) (object, []byte) {
	fields, config := object{}, object{}
	if h.Temperature != nil {
		config["temperature"] = *h.Temperature
	}
	if h.MaxOutputTokens > 0 {
		config["maxOutputTokens"] = h.MaxOutputTokens
	}
	if h.Effort != "" && d.generation >= 2.5 {
		config["thinkingConfig"] = d.thinking(h)
	}
	if h.Output != nil {
		if len(h.Tools)+len(h.Hosted) == 0 || d.generation >= 3 && !h.Forced() {
			config["responseMimeType"], config["responseJsonSchema"] = "application/json", fit(wire.Sound(h.Output.Schema))
		} else {
			h.Instruct()
		}
	}
	if len(config) > 0 {
		fields["generationConfig"] = config
	}
	if h.Instructions != "" {
		fields["systemInstruction"] = object{"parts": []object{{"text": h.Instructions}}}
	}
	d.tools(fields, h)
	return fields, nil
}

func (d *dialect) thinking(h *wire.Head) object {
	config := object{"includeThoughts": h.Effort != "none"}
	if d.generation < 3 {
		if config["thinkingBudget"] = h.Budget(); h.Effort == "none" && strings.Contains(d.name, "pro") {
			config["thinkingBudget"] = 128 // it can't do with less
		}
		return config
	}
	model := d.Facts
	if len(model.Efforts) == 0 {
		model.Efforts = []string{"low", "medium", "high"}
	}
	level, _ := model.Effort(strings.Replace(h.Effort, "none", "minimal", 1))
	config["thinkingLevel"] = strings.ToUpper(level)
	return config
}

func (d *dialect) tools(fields object, h *wire.Head) {
	var tools, functions []object
	for _, tool := range h.Tools {
		functions = append(functions, object{"name": tool.Name, "description": tool.Description, "parametersJsonSchema": fit(tool.Schema)})
	}
	config := object{}
	if functions != nil {
		tools = append(tools, object{"functionDeclarations": functions})
		switch choice := h.ToolChoice; {
		case choice.None:
			config["functionCallingConfig"] = object{"mode": "NONE"}
		case choice.Name != "":
			config["functionCallingConfig"] = object{"mode": "ANY", "allowedFunctionNames": []string{choice.Name}}
		case choice.Required:
			config["functionCallingConfig"] = object{"mode": "ANY"}
		}
		if len(h.Hosted) > 0 && d.generation >= 3 && !strings.HasSuffix(d.URL.Path, "/publishers/google") {
			config["includeServerSideToolInvocations"] = true // needed to have both kinds of tool
		}
	}
	for _, hosted := range h.Hosted {
		name := strings.NewReplacer(llm.WebSearch, "googleSearch", llm.CodeExecution, "codeExecution").Replace(hosted.Name)
		tools = append(tools, object{name: wire.With(object{}, hosted.Options)})
	}
	if tools != nil {
		fields["tools"] = tools
	}
	if len(config) > 0 {
		fields["toolConfig"] = config
	}
}

// fit rewrites a constant, which Gemini ignores, and a reference with other
// keywords beside it, which it refuses.
func fit(schema []byte) jsontext.Value {
	return wire.Rewrite(schema, func(s *wire.Object) {
		if value := s.Get("const"); value != nil {
			s.Delete("const")
			s.Set("enum", wire.List([]jsontext.Value{value}))
		}
		if ref := s.Get("$ref"); ref != nil && slices.ContainsFunc(*s, func(m wire.Member) bool { return !strings.HasPrefix(m.Name, "$") }) {
			if s.Delete("$ref"); s.Get("anyOf") == nil {
				s.Set("anyOf", wire.List([]jsontext.Value{wire.Object{{Name: "$ref", Value: ref}}.JSON()}))
			}
		}
	})
}

// Message gives results a turn of their own, which Gemini counts against the calls.
func (d *dialect) Message(w *wire.Writer, m *wire.Message) {
	if m.After != "" {
		w.Raw(",")
	}
	if m.Role == llm.Assistant {
		w.Raw(`{"role":"model","parts":[`)
	} else {
		w.Raw(`{"role":"user","parts":[`)
	}
	firstCall := true
	for _, p := range m.Parts {
		signature, hasID := strings.CutPrefix(p.Opaque, given)
		switch p.Kind {
		case llm.HostedPart:
			if wire.IsJSON(p.Opaque, '{') {
				w.Item(p.Opaque)
				continue
			}
			w.Item(`{"text":`).Quote(wire.NoAnswer)
			signature = ""
		case llm.CallPart:
			function(w.Item(`{"functionCall":`), p.Call.Name, p.Call.ID, hasID).Raw(`,"args":`).Raw(string(p.Call.Args)).Raw("}")
			if firstCall && signature == "" && d.generation >= 3 {
				signature = "skip_thought_signature_validator"
			}
			firstCall = false
		case llm.ResultPart:
			result(function(w.Item(`{"functionResponse":`), p.Result.Name, p.Result.CallID, hasID), p.Result)
			signature = ""
		case llm.MediaPart:
			inline(w, p.Media)
		case llm.ReasoningPart:
			w.Item(`{"thought":true,"text":`).Quote(p.Text)
		default:
			w.Item(`{"text":`).Quote(p.Text)
		}
		if signature != "" {
			w.Raw(`,"thoughtSignature":`).Quote(signature)
		}
		w.Raw("}")
	}
	w.Raw("]}")
}

// function begins a call or a response. Without ids, Gemini pairs them by order.
func function(w *wire.Writer, name, id string, hasID bool) *wire.Writer {
	if w.Raw(`{"name":`).Quote(name); hasID {
		w.Raw(`,"id":`).Quote(id)
	}
	return w
}

func result(w *wire.Writer, r *llm.Result) {
	if r.IsError {
		w.Raw(`,"response":{"error":`)
	} else {
		w.Raw(`,"response":{"output":`)
	}
	if w.Quote(r.Text).Raw("}"); len(r.Media) > 0 {
		w.Raw(`,"parts":[`)
		for _, m := range r.Media {
			inline(w, m).Raw("}")
		}
		w.Raw("]")
	}
	w.Raw("}")
}

// inline writes a part of media, without its closing brace.
func inline(w *wire.Writer, m *llm.Media) *wire.Writer {
	return w.Item(`{"inlineData":{"mimeType":`).Quote(m.Type).Raw(`,"data":`).Base64("", m.Data).Raw("}")
}
