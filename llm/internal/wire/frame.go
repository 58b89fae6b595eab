package wire

import (
	"bytes"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxFrame  = 2 << 10 // the longest event that is kept: deltas are far shorter
	maxFrames = 6       // enough for the kinds of event in an ordinary reply
)

// Frames spare a stream most of its parsing. Nearly every event repeats an earlier
// one but for a delta, an id, a counter or padding, so the value that was decoded
// from that one only needs these holes filled again.
type Frames[T any, P Event[T]] struct {
	known []*frame[T] // the latest first
	text  []byte
}

// An Event points to a decoded event.
type Event[T any] interface {
	*T
	// Holes appends the fields that vary between events of this one's kind. It
	// reports false for an event that will not come again.
	Holes([]*Hole) ([]*Hole, bool)
}

type frame[T any] struct {
	value T
	data  []byte  // its event without the closing brace, or empty
	holes []*Hole // in their order there
}

// A Hole is a string or a number that remembers where it stood in its event.
type Hole struct {
	Text     string
	from, to int32
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (h *Hole) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	raw, err := dec.ReadValue()
	switch kind := raw.Kind(); {
	case err != nil || kind == 'n':
		return err
	case kind == '"':
		h.Text = unquote(raw)
	case kind == '0':
		h.Text = string(raw)
	default:
		return errors.New("it is not a string")
	}
	h.to = int32(dec.InputOffset())
	h.from = h.to - int32(len(raw))
	return nil
}

// Loose is a field that hosts send as a string or as something else.
type Loose struct {
	Hole
	Raw jsontext.Value // set for anything but a string or null
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (l *Loose) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if kind := dec.PeekKind(); kind == '"' || kind == 'n' {
		return l.Hole.UnmarshalJSONFrom(dec)
	}
	raw, err := dec.ReadValue()
	l.Raw = raw.Clone()
	return err
}

// String returns the string, or else the JSON.
func (l *Loose) String() string { return l.Text + string(l.Raw) }

// Decode returns the value of an event. It must not be changed, and its holes last
// until the next call. With an error, it is as much as could be read.
func (f *Frames[T, P]) Decode(data []byte) (*T, error) {
	open := unclosed(data)
	i := slices.IndexFunc(f.known, func(known *frame[T]) bool { return f.refill(known, open) })
	if i >= 0 {
		return &f.use(i).value, nil
	}
	if i = slices.IndexFunc(f.known, func(known *frame[T]) bool { return len(known.data) == 0 }); i < 0 {
		if len(f.known) < maxFrames {
			f.known = append(f.known, new(frame[T]))
		}
		i = len(f.known) - 1
	}
	next := f.use(i)
	*next = frame[T]{data: next.data[:0], holes: next.holes[:0]}
	if err := Unmarshal(data, &next.value); err != nil || len(open) > maxFrame {
		return &next.value, err
	}
	if holes, again := P(&next.value).Holes(next.holes); again {
		next.data, next.holes = append(next.data, open...), slices.DeleteFunc(holes, func(h *Hole) bool { return h.to == 0 })
		slices.SortFunc(next.holes, func(a, b *Hole) int { return int(a.from - b.from) })
	}
	return &next.value, nil
}

// use moves a frame to the front.
func (f *Frames[T, P]) use(i int) *frame[T] {
	used := f.known[i]
	copy(f.known[1:], f.known[:i])
	f.known[0] = used
	return used
}

// refill reports whether a frame's value now stands for data.
func (f *Frames[T, P]) refill(known *frame[T], data []byte) bool {
	at, ok := int32(0), len(known.data) > 0
	for _, h := range known.holes {
		if data, ok = bytes.CutPrefix(data, known.data[at:h.from]); ok {
			data, ok = f.fill(h, known.data[h.from] == '"', data)
		}
		if at = h.to; !ok {
			return false
		}
	}
	return ok && bytes.Equal(data, known.data[at:])
}

// fill gives a hole the value that data begins with, if that is of the same kind.
func (f *Frames[T, P]) fill(h *Hole, quoted bool, data []byte) (rest []byte, ok bool) {
	if !quoted {
		rest = bytes.TrimLeft(data, "0123456789")
		h.Text = string(data[:len(data)-len(rest)])
		return rest, h.Text != "" && h.Text[0] != '0'
	}
	end := 1
	for ; end < len(data) && data[end] != '"'; end++ {
		if data[end] == '\\' {
			end++
		}
	}
	if end >= len(data) {
		return nil, false
	}
	var err error
	f.text, err = jsontext.AppendUnquote(f.text[:0], data[:end+1])
	h.Text = string(f.text)
	return data[end+1:], err == nil
}

// unclosed drops an object's closing brace, and the spaces before it with which
// Anthropic pads events. It returns nil for anything else.
func unclosed(data []byte) []byte {
	if data, ok := bytes.CutSuffix(data, []byte("}")); ok {
		return bytes.TrimRight(data, " ")
	}
	return nil
}
