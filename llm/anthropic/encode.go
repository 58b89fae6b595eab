package anthropic

import (
	"slices"
	"strings"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/internal/wire"
)

// The opaque data of thinking is its signature, and that of text its list of
// citations. That of redacted thinking and of a hosted step is the whole block.

// Message leaves its list of blocks open, so that the next can join it if it is
// from the same side.
func (d *dialect) Message(w *wire.Writer, m *wire.Message) {
	assistant := m.Role == llm.Assistant
	if m.After != "" && assistant == (m.After == llm.Assistant) {
		w.Raw(",")
	} else {
		if m.After != "" {
			w.Raw("]},")
		}
		if assistant {
			w.Raw(`{"role":"assistant","content":[`)
		} else {
			w.Raw(`{"role":"user","content":[`)
		}
	}
	if assistant {
		reply(w, m)
		return
	}
	for _, p := range m.Parts {
		if p.Result != nil {
			result(w, p.Result)
		} else {
			content(w, p.Text, p.Media)
		}
		w.Mark().Raw("}")
	}
}

// content writes a block of text or else of media, without its closing brace.
func content(w *wire.Writer, text string, m *llm.Media) *wire.Writer {
	switch {
	case m == nil:
		return w.Item(`{"type":"text","text":`).Quote(text)
	case strings.HasPrefix(m.Type, "image/"):
		w.Item(`{"type":"image"`)
	default:
		w.Item(`{"type":"document"`)
	}
	return w.Raw(`,"source":{"type":"base64","media_type":`).Quote(m.Type).Raw(`,"data":`).Base64("", m.Data).Raw("}")
}

func result(w *wire.Writer, r *llm.Result) {
	w.Item(`{"type":"tool_result","tool_use_id":`).Quote(r.CallID).Raw(`,"content":[`)
	content(w, r.Text, nil).Raw("}")
	for _, m := range r.Media {
		content(w, "", m).Raw("}")
	}
	if w.Raw("]"); r.IsError {
		w.Raw(`,"is_error":true`)
	}
}

func reply(w *wire.Writer, m *wire.Message) {
	substance := false
	for i, p := range m.Parts {
		switch block := wire.IsJSON(p.Opaque, '{'); {
		case p.Kind == llm.ReasoningPart && block:
			w.Item(p.Opaque)
			continue
		case p.Kind == llm.ReasoningPart:
			w.Item(`{"type":"thinking","thinking":`).Quote(p.Text).Raw(`,"signature":`).Quote(p.Opaque).Raw("}")
			continue
		case p.Kind == llm.CallPart:
			w.Item(`{"type":"tool_use","id":`).Quote(p.Call.ID).Raw(`,"name":`).Quote(p.Call.Name).Raw(`,"input":`).Raw(string(p.Call.Args)).Raw("}")
		case p.Kind == llm.HostedPart && block && (m.Paused || !abandoned(m.Parts, i)):
			w.Item(p.Opaque)
		case p.Kind == llm.TextPart && !wire.Blank(p.Text):
			if content(w, p.Text, nil); wire.IsJSON(p.Opaque, '[') {
				w.Raw(`,"citations":`).Raw(p.Opaque)
			}
			w.Raw("}")
		default:
			continue
		}
		substance = true
	}
	if !substance {
		content(w, wire.NoAnswer, nil).Raw("}")
	}
}

// abandoned reports a hosted call that will get no result, which Anthropic
// refuses. Beside a client's call, it gets its result in the next reply.
func abandoned(parts []llm.Part, i int) bool {
	id := wire.ParseObject([]byte(parts[i].Opaque)).Get("id")
	return id != nil && !slices.ContainsFunc(parts, func(p llm.Part) bool { return p.Kind == llm.CallPart }) &&
		!slices.ContainsFunc(parts[i+1:], func(p llm.Part) bool { return strings.Contains(p.Opaque, string(id)) })
}
