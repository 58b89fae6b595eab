package schema

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/rein/rein/internal/clip"
)

// A Checker validates values against one schema. It is safe for concurrent use.
type Checker struct {
	resolved *jsonschema.Resolved
	defaults bool
}

// Compile reads a JSON Schema. References to other documents are an error.
func Compile(raw []byte) (*Checker, error) {
	var s jsonschema.Schema
	if err := s.UnmarshalJSON(raw); err != nil {
		return nil, fmt.Errorf("not a JSON Schema: %w", err)
	}
	// The validator knows two drafts by their exact names; older ones read best as draft 7.
	if strings.Contains(s.Schema, "draft-0") {
		s.Schema = "http://json-schema.org/draft-07/schema#"
	} else {
		s.Schema = ""
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		return nil, fmt.Errorf("not a usable JSON Schema: %w", err)
	}
	return &Checker{resolved, bytes.Contains(raw, []byte(`"default"`))}, nil
}

// Sound refuses a schema that no value could fit because a type is misspelled.
func (c *Checker) Sound() error { return sound(c.resolved.Schema()) }

func sound(s *jsonschema.Schema) (err error) {
	if s == nil {
		return nil
	}
	for _, name := range append(slices.Clip(s.Types), s.Type) {
		if !slices.Contains([]string{"", "object", "array", "string", "number", "integer", "boolean", "null"}, name) {
			return fmt.Errorf("not a usable JSON Schema: %q is no type", name)
		}
	}
	for _, inner := range slices.Concat(slices.Collect(maps.Values(s.Properties)), slices.Collect(maps.Values(s.Defs)), s.AnyOf, s.OneOf, s.AllOf, []*jsonschema.Schema{s.Items}) {
		err = cmp.Or(err, sound(inner))
	}
	return err
}

// Check fills in defaults, drops nulls that stand for a missing optional field,
// writes an integer such as 3.0 as 3, and validates the outcome, which it returns.
func (c *Checker) Check(value []byte) ([]byte, error) {
	if c.defaults || bytes.Contains(value, []byte("null")) || bytes.Contains(value, []byte(".0")) {
		value = c.fill(value, c.resolved.Schema())
	}
	var parsed any
	if err := json.Unmarshal(value, &parsed); err != nil {
		return nil, err
	}
	if err := c.resolved.Validate(parsed); err != nil {
		// The validator quotes the whole value, which may be very large.
		text := strings.TrimPrefix(err.Error(), "validating root: ")
		text = wholeBound().ReplaceAllString(strings.ReplaceAll(text, "validating /properties/", "field "), "$1$2$3$4")
		return nil, errors.New(clip.Middle(text, 800, nil))
	}
	return value, nil
}

// wholeBound finds the validator's "9/1 is greater than 5.000000".
var wholeBound = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(: -?\d+)(?:/1|(/\d+))( is [a-z ]+ -?\d+)(?:\.0+|(\.\d*[1-9])0*)$`)
})

// fill works on encoded JSON, so that large numbers keep every digit. It
// returns value itself when nothing changes.
func (c *Checker) fill(value jsontext.Value, s *jsonschema.Schema) jsontext.Value {
	s = c.follow(s)
	changed := false
	refill := func(old jsontext.Value, s *jsonschema.Schema) jsontext.Value {
		filled := c.fill(old, s)
		changed = changed || !bytes.Equal(filled, old)
		return filled
	}
	var object map[string]jsontext.Value
	var list []jsontext.Value
	var outcome any
	switch {
	case value.Kind() == '0' && (s.Type == "integer" || slices.Contains(s.Types, "integer")):
		if whole, fraction, _ := bytes.Cut(value, []byte(".")); len(bytes.Trim(fraction, "0")) == 0 {
			return whole
		}
	case value.Kind() == '[' && s.Items != nil && json.Unmarshal(value, &list) == nil:
		for i := range list {
			list[i] = refill(list[i], s.Items)
		}
		outcome = list
	case value.Kind() == '{' && s.Properties != nil && json.Unmarshal(value, &object) == nil:
		for name, property := range s.Properties {
			field, present := object[name]
			if present && field.Kind() == 'n' && !slices.Contains(s.Required, name) && refusesNull(c.follow(property)) {
				delete(object, name)
				present, changed = false, true
			}
			switch {
			case present:
				object[name] = refill(field, property)
			case property.Default != nil && string(property.Default) != "null":
				if object[name], changed = jsontext.Value(property.Default), true; property.Ref == "" { // a reference may be a cycle
					object[name] = c.fill(object[name], property)
				}
			}
		}
		outcome = object
	}
	if changed {
		if filled, err := json.Marshal(outcome, json.Deterministic(true)); err == nil {
			return filled
		}
	}
	return value
}

// follow resolves a reference to one of the root's definitions.
func (c *Checker) follow(s *jsonschema.Schema) *jsonschema.Schema {
	root := c.resolved.Schema()
	if name, ok := strings.CutPrefix(s.Ref, "#/$defs/"); ok && root.Defs[name] != nil {
		return root.Defs[name]
	}
	if name, ok := strings.CutPrefix(s.Ref, "#/definitions/"); ok && root.Definitions[name] != nil {
		return root.Definitions[name]
	}
	if s.Ref == "#" {
		return root
	}
	return s
}

func refusesNull(s *jsonschema.Schema) bool {
	switch {
	case s.Type != "":
		return s.Type != "null"
	case s.Types != nil:
		return !slices.Contains(s.Types, "null")
	case s.Enum != nil:
		return !slices.Contains(s.Enum, nil)
	}
	choices := slices.Concat(s.AnyOf, s.OneOf)
	return len(choices) > 0 && !slices.ContainsFunc(choices, func(s *jsonschema.Schema) bool { return s.Ref == "" && !refusesNull(s) })
}
