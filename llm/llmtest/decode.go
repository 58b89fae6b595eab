package llmtest

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

// A decoder builds a request from any wire, under the rules that all vendors
// share. It keeps the first refusal and carries on, so that rules read as a list.
type decoder struct {
	model   string
	req     llm.Request
	refusal *llm.Error
	// forged is a refusal over a signature. It is reported last, so that a
	// request recorded at a real vendor can be checked for everything else.
	forged *llm.Error

	open    []*llm.Call   // the calls of the last assistant message
	results []*llm.Result // their results so far, by position
	apart   bool          // the next part starts a message
	marks   int           // cache marks so far
}

// require refuses the request unless ok.
func (d *decoder) require(ok bool, format string, args ...any) {
	if !ok && d.refusal == nil {
		d.refusal = invalid(format, args...)
	}
}

func (d *decoder) requireSigned(ok bool, format string, args ...any) {
	if !ok && d.forged == nil {
		d.forged = invalid(format, args...)
	}
}

// sign needs no secret and no state, so a conversation can outlive its Server.
func (d *decoder) sign(facts ...string) string {
	sum := sha256.Sum256([]byte(d.model + "\x00" + strings.Join(facts, "\x00")))
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (d *decoder) unmarshal(data []byte, into any, opts ...json.Options) {
	err := json.Unmarshal(data, into, opts...)
	d.require(err == nil, "The request body is not valid: %v", err)
}

// blocks reads content that is either a list or a string, which stands for one
// block of the type textType.
func blocks[T any](d *decoder, content jsontext.Value, textType string) []T {
	var list []T
	if content.Kind() == '"' {
		content = []byte(`[{"type":"` + textType + `","text":` + string(content) + `}]`)
	}
	if len(content) > 0 {
		d.unmarshal(content, &list)
	}
	return list
}

func (d *decoder) finish() *llm.Error {
	d.settle()
	d.require(len(d.req.Messages) > 0, "At least one message is required.")
	choice := d.req.ToolChoice
	d.require(!choice.Required || len(d.req.Tools)+len(d.req.Hosted) > 0, "A tool choice is only allowed when tools are given.")
	d.require(choice.Name == "" || d.hasTool(choice.Name), "The tool choice names %q, which is not among the tools.", choice.Name)
	return cmp.Or(d.refusal, d.forged)
}

func (d *decoder) instruct(text string) {
	if d.req.Instructions != "" {
		d.req.Instructions += "\n\n"
	}
	d.req.Instructions += text
}

func (d *decoder) hasTool(name string) bool {
	return slices.ContainsFunc(d.req.Tools, func(t llm.ToolSpec) bool { return t.Name == name })
}

func (d *decoder) addTool(name, description string, schema jsontext.Value) {
	d.require(!d.hasTool(name), "Tool names must be unique, and %q is repeated.", name)
	d.req.Tools = append(d.req.Tools, llm.ToolSpec{Name: name, Description: description, Schema: []byte(schema)})
}

// requireName checks a name or id of letters, digits and the extra characters.
func (d *decoder) requireName(what, name, extra string, limit int) {
	odd := strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(extra, r)
	})
	d.require(name != "" && len(name) <= limit && !odd, "Invalid %s %q: it must match ^[a-zA-Z0-9%s]{1,%d}$.", what, name, extra, limit)
}

// add appends a part that is no result.
func (d *decoder) add(role llm.Role, part llm.Part) {
	last := len(d.req.Messages) - 1
	if d.apart || len(d.results) > 0 || last < 0 || d.req.Messages[last].Role != role {
		d.settle()
		d.req.Messages = append(d.req.Messages, llm.Message{Role: role})
		last, d.apart = len(d.req.Messages)-1, false
	}
	d.req.Messages[last].Parts = append(d.req.Messages[last].Parts, part)
}

func (d *decoder) addText(role llm.Role, text string) {
	if text != "" {
		d.add(role, llm.Part{Kind: llm.TextPart, Text: text})
	}
}

func (d *decoder) addMedia(role llm.Role, media *llm.Media) {
	d.add(role, llm.Part{Kind: llm.MediaPart, Media: media})
}

func (d *decoder) addCall(id, name string, args []byte) {
	d.require(isObject(args), "The arguments of tool call %q must be a JSON object.", id)
	call := llm.NewCall(id, name, args)
	d.add(llm.Assistant, llm.Part{Kind: llm.CallPart, Call: call})
	d.require(!slices.ContainsFunc(d.open, func(c *llm.Call) bool { return c.ID == id }), "Tool call ids must be unique, and %q is repeated.", id)
	d.open = append(d.open, call)
}

// addResult takes results in any order, as the vendors do.
func (d *decoder) addResult(result *llm.Result) {
	if d.results == nil {
		d.results = make([]*llm.Result, len(d.open))
	}
	i := slices.IndexFunc(d.open, func(c *llm.Call) bool { return c.ID == result.CallID })
	ok := i >= 0 && i < len(d.results) && d.results[i] == nil
	d.require(ok, "The tool result for %q must answer an open tool call of the assistant message before it.", result.CallID)
	if ok {
		result.Name, d.results[i] = d.open[i].Name, result
	}
}

// settle ends a batch of calls, all of which must have their results by now.
func (d *decoder) settle() {
	msg := llm.Message{Role: llm.Tool}
	for i, call := range d.open {
		answered := i < len(d.results) && d.results[i] != nil
		d.require(answered, "Tool call %q must be followed at once by its result.", call.ID)
		if answered {
			msg.Parts = append(msg.Parts, llm.Part{Kind: llm.ResultPart, Result: d.results[i]})
		}
	}
	if len(msg.Parts) > 0 {
		d.req.Messages = append(d.req.Messages, msg)
	}
	d.open, d.results = nil, nil
}

// media decodes an item whose type must be one of those accepted.
func (d *decoder) media(mediaType, encoded string, accepted ...string) *llm.Media {
	data, err := base64.StdEncoding.DecodeString(encoded)
	d.require(err == nil && len(data) > 0, "The %s data is empty or not valid base64.", mediaType)
	d.require(llm.Info{Media: accepted}.Accepts(mediaType), "The media type %q is not supported here. Use one of %v.", mediaType, accepted)
	// Only images and PDFs can be told reliably from their first bytes.
	telling := func(t string) bool { return t == "application/pdf" || slices.Contains(imageTypes(), t) }
	actual := http.DetectContentType(data)
	d.require(actual == mediaType || !telling(actual) && !telling(mediaType), "The media type is given as %s, but the data appears to be %s.", mediaType, actual)
	return &llm.Media{Type: mediaType, Data: data}
}

func (d *decoder) dataURL(url string, accepted ...string) *llm.Media {
	head, encoded, _ := strings.Cut(url, ";base64,")
	mediaType, ok := strings.CutPrefix(head, "data:")
	d.require(ok, "Invalid media URL %.60q: this server takes only base64 data URLs.", url)
	return d.media(mediaType, encoded, accepted...)
}

func imageTypes() []string { return []string{"image/png", "image/jpeg", "image/gif", "image/webp"} }

// modelIs reports whether the model's name starts with one of the prefixes.
func (d *decoder) modelIs(prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(d.model, p) })
}

func (d *decoder) countMark(cacheControl object) {
	if cacheControl != nil {
		d.marks++
		d.require(d.marks <= 4, "A maximum of 4 blocks with cache_control may be provided.")
	}
}
