package wire

import (
	"encoding/base64"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var lenient = sync.OnceValue(func() json.Options {
	return json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
})

// Unmarshal decodes an event, or part of one.
func Unmarshal(data []byte, v any) error {
	if err := json.Unmarshal(data, v, lenient()); err != nil {
		return Transient("the host sent an event that can't be read: %v", err)
	}
	return nil
}

// A Writer builds JSON from literal text and quoted values.
type Writer struct {
	Buf  []byte
	mark int
	cuts []cut // nil unless long strings are shared and left out of Buf
}

type cut struct {
	at int
	shared
}

// Raw adds JSON text as it is.
func (w *Writer) Raw(s string) *Writer {
	if last := len(s) - 1; last >= minShared && w.cuts != nil { // Item looks at the last byte
		w.cuts, s = append(w.cuts, cut{len(w.Buf), shared{text: s[:last], size: last}}), s[last:]
	}
	w.Buf = append(w.Buf, s...)
	return w
}

// Quote adds a string. Invalid UTF-8 becomes U+FFFD.
func (w *Writer) Quote(s string) *Writer {
	if w.cuts != nil {
		if text, ok := share(s, w.Buf); ok {
			w.cuts = append(w.cuts, cut{len(w.Buf) + 1, text})
			return w.Raw(`""`)
		}
	}
	w.Buf, _ = jsontext.AppendQuote(w.Buf, s)
	return w
}

// Base64 adds a string of a prefix and then data in base64.
func (w *Writer) Base64(prefix string, data []byte) *Writer {
	w.Buf, _ = jsontext.AppendQuote(w.Buf, prefix)
	w.Buf = slices.Grow(w.Buf[:len(w.Buf)-1], base64.StdEncoding.EncodedLen(len(data))+64)
	w.Buf = base64.StdEncoding.AppendEncode(w.Buf, data)
	return w.Raw(`"`)
}

// Item starts an element of a list or an object: it adds s, after a comma
// unless the list or the piece has just begun.
func (w *Writer) Item(s string) *Writer {
	if n := len(w.Buf); n > 0 && w.Buf[n-1] != '[' && w.Buf[n-1] != '{' && w.Buf[n-1] != ',' {
		w.Raw(",")
	}
	return w.Raw(s)
}

// Mark notes that a cache mark may go here, as the last field of an object.
func (w *Writer) Mark() *Writer {
	w.mark = len(w.Buf)
	return w
}

// IsJSON reports whether s is one JSON value of a kind, such as '{'. Stored
// opaque data is checked with it before it goes into a body.
func IsJSON(s string, kind byte) bool {
	return s != "" && s[0] == kind && jsontext.Value(s).IsValid()
}

// An Object is a JSON object that keeps its order, which matters in a schema,
// and the bytes of its values.
type Object []Member

// A Member is one field of an [Object].
type Member struct {
	Name  string
	Value jsontext.Value
}

// ParseObject returns the members of data, or nil if it is not an object.
func ParseObject(data []byte) Object {
	var o Object
	if json.Unmarshal(data, &o, lenient()) != nil {
		return nil
	}
	return o
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (o *Object) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '{' {
		return dec.SkipValue()
	}
	*o = make(Object, 0, 4)
	places := map[string]int{}
	_, err := dec.ReadToken()
	for err == nil {
		var token jsontext.Token
		if token, err = dec.ReadToken(); err != nil || token.Kind() == '}' {
			break
		}
		m := Member{Name: token.String()}
		m.Value, err = dec.ReadValue()
		m.Value = m.Value.Clone()
		if i, repeated := places[m.Name]; repeated {
			(*o)[i] = m
		} else {
			places[m.Name], *o = len(*o), append(*o, m)
		}
	}
	return err
}

// Get returns a member's value, or nil.
func (o Object) Get(name string) jsontext.Value {
	for _, m := range o {
		if m.Name == name {
			return m.Value
		}
	}
	return nil
}

// Text returns a member's value if it is a string.
func (o Object) Text(name string) string { return unquote(o.Get(name)) }

// Set replaces or adds a member.
func (o *Object) Set(name string, value []byte) {
	if i := slices.IndexFunc(*o, func(m Member) bool { return m.Name == name }); i >= 0 {
		(*o)[i].Value = value
	} else {
		*o = append(*o, Member{name, value})
	}
}

// Delete removes members.
func (o *Object) Delete(names ...string) {
	*o = slices.DeleteFunc(*o, func(m Member) bool { return slices.Contains(names, m.Name) })
}

// JSON encodes the object.
func (o Object) JSON() jsontext.Value {
	size := len("{}")
	for _, m := range o {
		size += len(m.Name) + len(m.Value) + len(`"":,`)
	}
	w := Writer{Buf: append(make([]byte, 0, size), '{')}
	for _, m := range o {
		w.Item("").Quote(m.Name).Raw(":")
		w.Buf = append(w.Buf, m.Value...)
	}
	return w.Raw("}").Buf
}

// Quote returns s as JSON.
func Quote(s string) jsontext.Value { return new(Writer).Quote(s).Buf }

// List returns values as a JSON array.
func List(values []jsontext.Value) jsontext.Value {
	w := Writer{Buf: []byte("[")}
	for _, value := range values {
		w.Buf = append(w.Item("").Buf, value...)
	}
	return w.Raw("]").Buf
}

// Items returns the elements of an array, or nil for anything else.
func Items(value jsontext.Value) []jsontext.Value {
	if value.Kind() != '[' {
		return nil
	}
	var items []jsontext.Value
	if json.Unmarshal(value, &items, lenient()) != nil {
		return nil
	}
	return items
}

func unquote(value jsontext.Value) string {
	if value.Kind() != '"' {
		return ""
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, 64), value) // invalid UTF-8 is replaced
	return string(text)
}
