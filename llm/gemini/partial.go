package gemini

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm/internal/wire"
)

// Vertex AI can stream a call's arguments as values at JSON paths.

const maxPath = 64 // steps

type partialArg struct {
	Path   string         `json:"jsonPath"`
	String *string        `json:"stringValue"`
	Number jsontext.Value `json:"numberValue"`
	Bool   jsontext.Value `json:"boolValue"`
	More   bool           `json:"willContinue"`
}

// A node is a JSON value that is being put together.
type node struct {
	kind     byte // '{', '[', '"', or 0 for a literal
	value    []byte
	keys     []string
	children map[string]*node
	open     bool // of the root: the latest string goes on
}

func (n *node) set(arg *partialArg, b *wire.Builder) error {
	n.open = arg.More && arg.String != nil
	path, ok := strings.CutPrefix(arg.Path, "$")
	for steps := 0; ok && path != ""; steps++ {
		var key string
		if key, n.kind, path = step(path); n.kind == 0 || steps == maxPath {
			ok = false
			break
		}
		if n.children == nil {
			n.children = map[string]*node{}
		}
		if n.children[key] == nil {
			ok = n.kind == '{' || key == strconv.Itoa(len(n.keys)) // a list grows at its end
			n.keys, n.children[key] = append(n.keys, key), &node{}
			b.Count(len(key) + 128)
		}
		n = n.children[key]
	}
	switch {
	case !ok:
		return wire.Transient("the host sent arguments at a path that can't be read: %.100q", arg.Path)
	case arg.String != nil:
		n.kind, n.value = '"', append(n.value, *arg.String...)
		b.Count(len(*arg.String))
	case arg.Number != nil:
		n.kind, n.value = 0, arg.Number
	default:
		n.kind, n.value = 0, arg.Bool
	}
	return nil
}

// step reads .name, ['name'] or [0], and says what kind of value has such keys.
func step(path string) (key string, kind byte, rest string) {
	var closed bool
	switch {
	case path[0] == '.':
		end := 1 + strings.IndexAny(path[1:]+".", ".[")
		return path[1:end], '{', path[end:]
	case strings.HasPrefix(path, "['"), strings.HasPrefix(path, `["`):
		key, rest, closed = strings.Cut(path[2:], path[1:2]+"]")
		kind = '{'
	case path[0] == '[':
		key, rest, closed = strings.Cut(path[1:], "]")
		kind = '['
	}
	if !closed {
		return "", 0, ""
	}
	return key, kind, rest
}

func (n *node) write(w *wire.Writer) *wire.Writer {
	switch {
	case n.kind == '{':
		w.Raw("{")
		for _, key := range n.keys {
			n.children[key].write(w.Item("").Quote(key).Raw(":"))
		}
		return w.Raw("}")
	case n.kind == '[':
		w.Raw("[")
		for _, key := range n.keys {
			n.children[key].write(w.Item(""))
		}
		return w.Raw("]")
	case n.kind == '"':
		return w.Quote(string(n.value))
	case n.value == nil:
		return w.Raw("null")
	}
	return w.Raw(string(n.value))
}
