package fantasy

import (
	"encoding/json"
	"reflect"
	"unicode/utf8"

	"charm.land/fantasy"
)

// An opaque is what a provider needs back with a part. Its JSON is [llm.Part.Opaque].
type opaque struct {
	// Step, ID and Input describe a call or a result of a hosted tool.
	Step  fantasy.StreamPartType `json:"step,omitempty"`
	ID    string                 `json:"id,omitempty"`
	Input string                 `json:"input,omitempty"`

	Metadata map[string]json.RawMessage `json:"metadata,omitempty"`
	// Binary has the metadata's string fields that JSON would spoil, such as the
	// raw bytes of Gemini's signatures.
	Binary map[string][]byte `json:"binary,omitempty"`
}

// keep returns a part's opaque data, or "" if it has none.
func keep(part *fantasy.StreamPart) (string, error) {
	if len(part.ProviderMetadata) == 0 && !part.ProviderExecuted {
		return "", nil
	}
	o := opaque{Metadata: map[string]json.RawMessage{}, Binary: map[string][]byte{}}
	if part.ProviderExecuted {
		o.Step, o.ID, o.Input = part.Type, part.ID, part.ToolCallInput
	}
	for provider, data := range part.ProviderMetadata {
		var err error
		if o.Metadata[provider], err = json.Marshal(data); err != nil {
			return "", err
		}
	}
	eachString(part.ProviderMetadata, func(key string, field reflect.Value) {
		if !utf8.ValidString(field.String()) {
			o.Binary[key] = []byte(field.String())
		}
	})
	data, err := json.Marshal(o)
	return string(data), err
}

// restore leaves out what it can't read, since a stored part must not fail every later request.
func restore(text string) (o opaque, options fantasy.ProviderOptions) {
	if json.Unmarshal([]byte(text), &o) != nil || len(o.Metadata) == 0 {
		return o, nil
	}
	options, _ = fantasy.UnmarshalProviderOptions(o.Metadata)
	eachString(options, func(key string, field reflect.Value) {
		if raw, ok := o.Binary[key]; ok {
			field.SetString(string(raw))
		}
	})
	return o, options
}

func eachString(metadata map[string]fantasy.ProviderOptionsData, visit func(key string, field reflect.Value)) {
	for provider, data := range metadata {
		if value := reflect.Indirect(reflect.ValueOf(data)); value.Kind() == reflect.Struct {
			for about, field := range value.Fields() {
				if field.Kind() == reflect.String && field.CanSet() {
					visit(provider+"."+about.Name, field)
				}
			}
		}
	}
}
