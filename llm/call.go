package llm

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// NewCall returns a call with a copy of the arguments that a model wrote, in
// the compact form that survives storage byte for byte. No arguments and null
// mean {}. Anything else that is not a JSON object sets [Call.Malformed].
func NewCall(id, name string, args []byte) *Call {
	call := &Call{ID: id, Name: name, Args: []byte("{}")}
	args = bytes.TrimSpace(args)
	if len(args) == 0 || string(args) == "null" {
		return call
	}
	value := jsontext.Value(bytes.Clone(args))
	switch err := value.Format(jsontext.AllowInvalidUTF8(true)); {
	case err != nil:
		call.Malformed = fmt.Sprintf("%.200s, in %.200q", err, args)
	case value.Kind() != '{':
		call.Malformed = fmt.Sprintf("want an object, got %.200q", args)
	default:
		call.Args = []byte(value)
	}
	return call
}
