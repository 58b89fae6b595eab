package llm

import (
	"encoding/json"
	"strings"
)

// Role says who a message is from. Instructions are not a message: they are
// [Request.Instructions].
type Role string

// The roles. A Tool message follows an Assistant message that has calls, and
// holds the results of all of them, in call order.
const (
	User      Role = "user"
	Assistant Role = "assistant"
	Tool      Role = "tool"
)

// A Message is ordered parts from one role. Once it has been sent to a model
// or given to an agent it must not be changed: make a copy with new Parts.
type Message struct {
	Role  Role   `json:"role"`
	Parts []Part `json:"parts"`
	// Source is the [Info.Name] of the model that wrote the message. Opaque
	// data is sent to that model alone.
	Source string `json:"source,omitzero"`
}

// NewMessage returns a message that holds text, if any, and then media.
func NewMessage(role Role, text string, media ...*Media) Message {
	m := Message{Role: role}
	if text != "" {
		m.Parts = append(m.Parts, Part{Kind: TextPart, Text: text})
	}
	for _, item := range media {
		m.Parts = append(m.Parts, Part{Kind: MediaPart, Media: item})
	}
	return m
}

// Text returns the message's text parts, joined with no separator.
func (m Message) Text() string { return m.join(TextPart) }

// Reasoning returns the message's readable reasoning, joined with no separator.
func (m Message) Reasoning() string { return m.join(ReasoningPart) }

func (m Message) join(kind Kind) string {
	texts := make([]string, 0, 4)
	for i := range m.Parts {
		if m.Parts[i].Kind == kind {
			texts = append(texts, m.Parts[i].Text)
		}
	}
	return strings.Join(texts, "")
}

// Calls returns the tool calls that the message asks the client to run.
func (m Message) Calls() []*Call {
	var calls []*Call
	for i := range m.Parts {
		if m.Parts[i].Kind == CallPart {
			calls = append(calls, m.Parts[i].Call)
		}
	}
	return calls
}

// Kind says which fields of a [Part] are set.
type Kind string

// The kinds of part.
const (
	TextPart      Kind = "text"      // Text, and any Citations
	ReasoningPart Kind = "reasoning" // Text, which is empty when the vendor hides it
	MediaPart     Kind = "media"     // Media
	CallPart      Kind = "call"      // Call
	ResultPart    Kind = "result"    // Result
	HostedPart    Kind = "hosted"    // a step that the vendor ran itself; Text names it
)

// A Part is one piece of a message.
type Part struct {
	Kind      Kind       `json:"kind"`
	Text      string     `json:"text,omitzero"`
	Citations []Citation `json:"citations,omitempty"`
	Media     *Media     `json:"media,omitzero"`
	Call      *Call      `json:"call,omitzero"`
	Result    *Result    `json:"result,omitzero"`
	// Opaque is what the vendor needs back with this part, such as a signature
	// or encrypted reasoning. Only the client for [Message.Source] reads it.
	Opaque string `json:"opaque,omitzero"`
}

// A Citation is a source that the model gave for its text.
type Citation struct {
	URL   string `json:"url,omitzero"`
	Title string `json:"title,omitzero"`
	Quote string `json:"quote,omitzero"`
}

// Media is an image, a PDF, audio or video.
type Media struct {
	// Type is the media type, such as "image/png". An agent sets it from Data.
	Type string `json:"type"`
	// Name is a file name to show. It may be empty.
	Name string `json:"name,omitzero"`
	Data []byte `json:"data"`
}

// A Call is a model's request to run a tool.
type Call struct {
	// ID is empty when the vendor sent none. An agent then makes one.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Args is always a JSON object. Use [NewCall] to keep it so.
	Args json.RawMessage `json:"args"`
	// Malformed says why the model's arguments could not be read. Args is then
	// {}, and the call must not be run.
	Malformed string `json:"malformed,omitzero"`
}

// A Result answers one [Call].
type Result struct {
	CallID  string   `json:"call_id"`
	Name    string   `json:"name"`
	Text    string   `json:"text"`
	Media   []*Media `json:"media,omitempty"`
	IsError bool     `json:"is_error,omitzero"`
}
