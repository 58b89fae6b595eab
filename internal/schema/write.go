package schema

import (
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
)

// write appends an inferred schema. It knows only the keywords that [For] can set:
// the library's own marshaller takes a tenth of a program's start-up to learn them all.
func write(out []byte, s *jsonschema.Schema) []byte {
	if s.Not != nil { // the library's form of false
		return append(out, "false"...)
	}
	start := len(out)
	key := func(name string) { out = append(quote(append(out, ','), name), ':') }
	text := func(name, value string) {
		if value != "" {
			key(name)
			out = quote(out, value)
		}
	}
	list := func(name string, values []string) {
		key(name)
		first := len(out)
		for _, value := range values {
			out = quote(append(out, ','), value)
		}
		out = enclose(out, first, "[]")
	}
	if text("type", s.Type); len(s.Types) > 1 { // null alone is how the library marks a pointer to any value
		list("type", s.Types)
	}
	if s.Properties != nil {
		key("properties")
		first := len(out)
		for _, name := range s.PropertyOrder {
			key(name)
			out = write(out, s.Properties[name])
		}
		out = enclose(out, first, "{}")
	}
	if s.Items != nil {
		key("items")
		out = write(out, s.Items)
	}
	text("description", s.Description)
	if s.Default != nil {
		key("default")
		out = append(out, s.Default...)
	}
	if s.Enum != nil {
		key("enum")
		values, _ := json.Marshal(s.Enum) // they were read from JSON
		out = append(out, values...)
	}
	for i, bound := range []*float64{s.Minimum, s.Maximum} {
		if bound != nil {
			key([]string{"minimum", "maximum"}[i])
			out = strconv.AppendFloat(out, *bound, 'f', -1, 64)
		}
	}
	for i, count := range []*int{s.MinLength, s.MaxLength, s.MinItems, s.MaxItems} {
		if count != nil {
			key([]string{"minLength", "maxLength", "minItems", "maxItems"}[i])
			out = strconv.AppendInt(out, int64(*count), 10)
		}
	}
	if len(s.Required) > 0 {
		list("required", s.Required)
	}
	if s.AdditionalProperties != nil {
		key("additionalProperties")
		out = write(out, s.AdditionalProperties)
	}
	text("contentEncoding", s.ContentEncoding)
	text("format", s.Format)
	if len(out) == start {
		return append(out, "true"...)
	}
	return enclose(out, start, "{}")
}

func quote(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text) // invalid UTF-8 is replaced
	return out
}

// enclose puts brackets round the items from start on, each of which follows a comma.
func enclose(out []byte, start int, brackets string) []byte {
	if len(out) == start {
		return append(out, brackets...)
	}
	out[start] = brackets[0]
	return append(out, brackets[1])
}
