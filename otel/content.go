package otel

import (
	"encoding/json"
	"slices"

	"go.opentelemetry.io/otel/attribute"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/llm"
)

// Every request holds the whole history, so without bounds a long run's trace would
// grow with the square of its length, and collectors refuse large batches.
const (
	maxPartBytes    = 16 << 10
	maxHistoryBytes = 64 << 10
)

// A message and its parts are as in the conventions' JSON schemas.
type message struct {
	Role         string `json:"role"`
	Parts        []part `json:"parts"`
	FinishReason string `json:"finish_reason,omitzero"`
}

type part map[string]any

func bounded(text string) string { return clip.Middle(clip.Clean(text), maxPartBytes, nil) }

func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value) // all of it is text, or JSON that the session has checked
	return data
}

// requestContent returns the instructions, and as many of the latest messages as fit.
func requestContent(req *llm.Request) []attribute.KeyValue {
	var latest []json.RawMessage
	for i, size := len(req.Messages)-1, 0; i >= 0 && size < maxHistoryBytes; i-- {
		data := encode(convert(req.Messages[i]))
		latest, size = append(latest, data), size+len(data)
	}
	slices.Reverse(latest)
	attrs := []attribute.KeyValue{attribute.String("gen_ai.input.messages", string(encode(latest)))}
	if req.Instructions != "" {
		attrs = append(attrs, attribute.String("gen_ai.system_instructions", string(encode([]part{{"type": "text", "content": bounded(req.Instructions)}}))))
	}
	return attrs
}

func replyContent(reply *llm.Reply) attribute.KeyValue {
	m := convert(reply.Message)
	m.FinishReason = finishReason(reply.Stop)
	return attribute.String("gen_ai.output.messages", string(encode([]message{m})))
}

func convert(m llm.Message) message {
	out := message{Role: string(m.Role), Parts: []part{}}
	for _, p := range m.Parts {
		switch {
		case p.Call != nil:
			var args any = p.Call.Args
			if len(p.Call.Args) > maxPartBytes {
				args = bounded(string(p.Call.Args))
			}
			out.Parts = append(out.Parts, part{"type": "tool_call", "id": p.Call.ID, "name": p.Call.Name, "arguments": args})
		case p.Result != nil:
			out.Role, out.Parts = "tool", append(out.Parts, part{"type": "tool_call_response", "id": p.Result.CallID, "response": bounded(p.Result.Text)})
		case p.Media != nil:
			out.Parts = append(out.Parts, part{"type": "media", "mime_type": p.Media.Type})
		case p.Text != "":
			out.Parts = append(out.Parts, part{"type": string(p.Kind), "content": bounded(p.Text)})
		}
	}
	return out
}

func finishReason(stop llm.Stop) string {
	switch stop {
	case llm.StopEnd:
		return "stop"
	case llm.StopToolCalls:
		return "tool_call"
	case llm.StopRefusal:
		return "content_filter"
	}
	return string(stop)
}
