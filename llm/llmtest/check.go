package llmtest

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

func invalid(format string, args ...any) *llm.Error {
	return &llm.Error{Kind: llm.ErrInvalidRequest, Message: fmt.Sprintf(format, args...)}
}

// check returns why no provider, or no model with these facts, would take req.
func check(req *llm.Request, facts llm.Info) *llm.Error {
	switch choice := req.ToolChoice; {
	case len(req.Messages) == 0:
		return invalid("llmtest: the request has no messages")
	case !utf8.ValidString(req.Instructions):
		return invalid("llmtest: the instructions are not valid UTF-8")
	case facts.NoForcedTools && (choice.Required || choice.Name != ""):
		return invalid("llmtest: this model refuses a forced tool choice")
	}
	var open []*llm.Call
	for i, msg := range req.Messages {
		if err := checkMessage(msg, open, facts); err != nil {
			return invalid("llmtest: message %d (%s): %v", i, msg.Role, err)
		}
		open = msg.Calls()
	}
	if len(open) > 0 {
		return invalid("llmtest: call %q in the last message has no result", open[0].ID)
	}
	if n := inputTokens(req); facts.Window > 0 && n > facts.Window {
		return &llm.Error{Kind: llm.ErrContextOverflow, Message: fmt.Sprintf("%d tokens > %d maximum", n, facts.Window)}
	}
	return nil
}

// checkMessage checks a message that follows the open calls.
func checkMessage(msg llm.Message, open []*llm.Call, facts llm.Info) error {
	if len(msg.Parts) == 0 {
		return errors.New("it is empty")
	}
	kinds := map[llm.Role][]llm.Kind{
		llm.User:      {llm.TextPart, llm.MediaPart},
		llm.Assistant: {llm.TextPart, llm.MediaPart, llm.ReasoningPart, llm.CallPart, llm.HostedPart},
		llm.Tool:      {llm.ResultPart},
	}[msg.Role]
	seen := map[string]bool{}
	for _, part := range msg.Parts {
		text, media := part.Text, []*llm.Media(nil)
		switch call, result := part.Call, part.Result; {
		case !slices.Contains(kinds, part.Kind):
			return fmt.Errorf("this role can't hold a part of kind %q", part.Kind)
		case part.Kind == llm.TextPart && text == "" && part.Opaque == "" && len(part.Citations) == 0:
			return errors.New("a text part is empty")
		case part.Kind == llm.MediaPart:
			media = []*llm.Media{part.Media}
		case part.Kind == llm.CallPart:
			if call == nil || call.ID == "" || seen[call.ID] {
				return errors.New("each call needs an id of its own")
			}
			if !isObject(call.Args) {
				return fmt.Errorf("the arguments of call %q are no JSON object: %.100q", call.ID, call.Args)
			}
			seen[call.ID] = true
		case part.Kind == llm.ResultPart:
			if result == nil || len(open) == 0 || result.CallID != open[0].ID {
				return errors.New("its results don't answer the calls of the message before it, in call order")
			}
			text, media, open = result.Text, result.Media, open[1:]
		}
		if !utf8.ValidString(text) {
			return errors.New("its text is not valid UTF-8")
		}
		for _, item := range media {
			if item == nil || len(item.Data) == 0 {
				return errors.New("a media item is empty")
			}
			if !facts.Accepts(item.Type) {
				return fmt.Errorf("this model does not take %s", item.Type)
			}
		}
	}
	if len(open) > 0 {
		return fmt.Errorf("call %q in the message before it has no result", open[0].ID)
	}
	return nil
}

func isObject(data []byte) bool {
	return jsontext.Value(data).Kind() == '{' && jsontext.Value(data).IsValid()
}

func tokens(bytes int) int { return (bytes + 3) / 4 }

func inputTokens(req *llm.Request) int {
	n := len(req.Instructions)
	for _, tool := range req.Tools {
		n += len(tool.Name) + len(tool.Description) + len(tool.Schema)
	}
	for _, msg := range req.Messages {
		n += size(msg)
	}
	return tokens(n)
}

// size counts a media item as 1,000 tokens, since vendors don't charge by its bytes.
func size(msg llm.Message) int {
	const mediaSize = 4000
	n := 0
	for _, part := range msg.Parts {
		n += len(part.Text)
		switch part.Kind {
		case llm.MediaPart:
			n += mediaSize
		case llm.CallPart:
			n += len(part.Call.Name) + len(part.Call.Args)
		case llm.ResultPart:
			n += len(part.Result.Text) + mediaSize*len(part.Result.Media)
		}
	}
	return n
}
