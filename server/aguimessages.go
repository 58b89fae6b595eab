package server

import (
	"cmp"
	"encoding/json"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

// An aguiMessage is a message of any role. What Rein does not read is kept, to go back in a snapshot.
type aguiMessage struct {
	ID         string          `json:"id"`
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content,omitzero"`
	ToolCalls  []aguiCall      `json:"toolCalls,omitempty"`
	ToolCallID string          `json:"toolCallId,omitzero"`
	Error      string          `json:"error,omitzero"`
	Subagent   string          `json:"subagentRunId,omitzero"`
	Rest       jsontext.Value  `json:",embed"` //nolint:staticcheck // it knows only the options of encoding/json
}

type aguiCall struct {
	ID       string         `json:"id"`
	Type     string         `json:"type"`
	Function aguiFunction   `json:"function"`
	Rest     jsontext.Value `json:",embed"` //nolint:staticcheck // as above
}

type aguiFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// parts reads the content, which is text or a list of parts.
func (m *aguiMessage) parts() (text string, media []*llm.Media, err error) {
	if len(m.Content) == 0 || jsonv2.Unmarshal(m.Content, &text, jsonForm) == nil {
		return text, nil, nil
	}
	var parts []struct {
		Type   string `json:"type"`
		Text   string `json:"text"`
		Source struct {
			Type  string          `json:"type"`
			Value json.RawMessage `json:"value"`
		} `json:"source"`
	}
	if jsonv2.Unmarshal(m.Content, &parts, jsonForm) != nil {
		return "", nil, badInput("the content of message %.100q is neither text nor a list of parts", m.ID)
	}
	var texts []string
	for _, p := range parts {
		if item := new(llm.Media); p.Type == "text" {
			texts = append(texts, p.Text)
		} else if p.Source.Type == "data" && jsonv2.Unmarshal(p.Source.Value, &item.Data) == nil {
			media = append(media, item)
		} else {
			return "", nil, badInput(`message %.100q has media that is not a source of type "data" in base64: the server fetches no URL for a client`, m.ID)
		}
	}
	return strings.Join(texts, "\n"), media, nil
}

// history converts a new thread's earlier messages. Of the last few, the news, the user's are inputs.
func history(messages []aguiMessage, news int) (out []llm.Message, err error) {
	for i, m := range messages {
		role := llm.Role(m.Role)
		if role != llm.Assistant && role != llm.Tool && (role != llm.User || i >= len(messages)-news) {
			continue
		}
		text, media, err := m.parts()
		if err != nil {
			return nil, err
		}
		converted := llm.NewMessage(role, text, media...)
		if role == llm.Tool {
			converted.Parts = []llm.Part{{Kind: llm.ResultPart, Result: &llm.Result{CallID: m.ToolCallID, Text: cmp.Or(text, m.Error), IsError: m.Error != ""}}}
		}
		for _, c := range m.ToolCalls {
			converted.Parts = append(converted.Parts, llm.Part{Kind: llm.CallPart, Call: llm.NewCall(c.ID, c.Function.Name, []byte(c.Function.Arguments))})
		}
		out = append(out, converted)
	}
	return out, nil
}
