// Package schema derives JSON Schemas from Go types and checks values against them.
package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
)

// For returns the schema of T. Besides json and jsonschema (the description) it
// reads the tags enum, min, max and default.
func For[T any]() (json.RawMessage, error) {
	s, err := infer(deref(reflect.TypeFor[T]()))
	if err != nil {
		return nil, err
	}
	return write(nil, s), nil
}

func infer(t reflect.Type) (*jsonschema.Schema, error) {
	s, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
	}})
	if err != nil {
		return nil, fmt.Errorf("%w: use plain data that does not contain its own type, or write the schema by hand", err)
	}
	return s, annotate(s, t)
}

func deref(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func annotate(s *jsonschema.Schema, t reflect.Type) error {
	// A model should leave a field out, not send null: unions confuse small ones.
	if len(s.Types) == 2 && s.Types[0] == "null" {
		s.Type, s.Types = s.Types[1], nil
	}
	switch t = deref(t); {
	case s.Items != nil:
		return annotate(s.Items, t.Elem())
	case t.Kind() == reflect.Map && s.AdditionalProperties != nil:
		return annotate(s.AdditionalProperties, t.Elem())
	case t.Kind() != reflect.Struct || s.Type != "object":
		return nil
	case s.Properties == nil:
		s.Properties = map[string]*jsonschema.Schema{}
	}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		name = cmp.Or(name, field.Name)
		property := s.Properties[name]
		if property == nil || field.Anonymous || !field.IsExported() {
			continue
		}
		if err := cmp.Or(annotate(property, field.Type), applyTags(property, field.Tag)); err != nil {
			return fmt.Errorf("field %s: %w", field.Name, err)
		}
		if field.Type == reflect.TypeFor[time.Duration]() {
			property.Description = strings.TrimSpace(property.Description + " (in nanoseconds)")
		}
		// A struct that is left out is still there in Go, and must get its fields' defaults.
		if field.Type.Kind() == reflect.Struct && property.Default == nil && len(property.Required) == 0 &&
			slices.ContainsFunc(slices.Collect(maps.Values(property.Properties)), func(p *jsonschema.Schema) bool { return p.Default != nil }) {
			property.Default = json.RawMessage("{}")
		}
		if property.Default != nil || field.Type.Kind() == reflect.Pointer {
			s.Required = slices.DeleteFunc(s.Required, func(n string) bool { return n == name })
		}
	}
	return nil
}

func applyTags(s *jsonschema.Schema, tag reflect.StructTag) error {
	if list, ok := tag.Lookup("enum"); ok {
		target := cmp.Or(s.Items, s)
		for word := range strings.SplitSeq(list, ",") {
			var value any
			if err := json.Unmarshal(literal(target, strings.TrimSpace(word)), &value); err != nil {
				return fmt.Errorf("enum value %q is not a JSON %s", word, target.Type)
			}
			target.Enum = append(target.Enum, value)
		}
	}
	if err := cmp.Or(bound(s, tag, "min", &s.Minimum, &s.MinLength, &s.MinItems), bound(s, tag, "max", &s.Maximum, &s.MaxLength, &s.MaxItems)); err != nil {
		return err
	}
	if text, ok := tag.Lookup("default"); ok {
		s.Default = literal(s, text)
		if _, err := s.Resolve(&jsonschema.ResolveOptions{ValidateDefaults: true}); err != nil {
			return fmt.Errorf("default %q does not fit the field: %w", text, err)
		}
	}
	return nil
}

// literal reads a tag's text as a value of the schema's type.
func literal(s *jsonschema.Schema, text string) json.RawMessage {
	if s.Type != "string" {
		return json.RawMessage(text)
	}
	quoted, _ := json.Marshal(text)
	return quoted
}

func bound(s *jsonschema.Schema, tag reflect.StructTag, key string, number **float64, length, items **int) error {
	text, ok := tag.Lookup(key)
	if !ok {
		return nil
	}
	n, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		return fmt.Errorf("%s %q is not a number", key, text)
	case s.Type == "string":
		*length = new(int(n))
	case s.Type == "array":
		*items = new(int(n))
	default:
		*number = &n
	}
	return nil
}
