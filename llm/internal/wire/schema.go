package wire

import (
	"bytes"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Vendors refuse a whole request over one schema. What is changed here only
// guides the model: the caller validates against the original.

// maxDepth bounds the nesting that is followed. Below it a schema is {}.
const maxDepth = 48

// Rewrite applies edit to every schema in a schema, innermost first. It then
// drops the references that lead nowhere.
func Rewrite(schema []byte, edit func(s *Object)) jsontext.Value {
	refs := resolver{root: rewrite(schema, edit, 0)}
	if !bytes.Contains(refs.root, []byte(`"$ref"`)) {
		return refs.root
	}
	return rewrite(refs.root, func(s *Object) {
		if refs.find(s.Text("$ref")) == nil {
			s.Delete("$ref")
		}
	}, 0)
}

func rewrite(schema jsontext.Value, edit func(*Object), depth int) jsontext.Value {
	var s Object
	if depth < maxDepth {
		s = ParseObject(schema)
	}
	for i, m := range s {
		switch m.Name {
		case "properties", "patternProperties", "$defs", "definitions", "dependentSchemas":
			if children := ParseObject(m.Value); children != nil {
				for j := range children {
					children[j].Value = rewrite(children[j].Value, edit, depth+1)
				}
				s[i].Value = children.JSON()
			}
		case "items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames":
			if children := Items(m.Value); children != nil {
				for j := range children {
					children[j] = rewrite(children[j], edit, depth+1)
				}
				s[i].Value = List(children)
			} else if m.Value.Kind() == '{' || m.Name == "items" {
				s[i].Value = rewrite(m.Value, edit, depth+1)
			}
		}
	}
	edit(&s)
	return s.JSON()
}

// Sound returns a schema that is valid JSON Schema 2020-12, whatever it was.
func Sound(schema []byte) jsontext.Value {
	return Rewrite(schema, func(s *Object) {
		if tuple := s.Get("items"); tuple.Kind() == '[' {
			s.Delete("items")
			s.Set("prefixItems", tuple)
		}
		*s = slices.DeleteFunc(*s, func(m Member) bool { return !wellFormed(m) })
		if s.Is("array") && s.Get("items") == nil {
			s.Set("items", []byte("{}"))
		}
		if required := s.Get("required"); required != nil {
			s.Set("required", quoteAll(names(required)))
		}
	})
}

// wellFormed reports whether a keyword has the kind of value that it must.
func wellFormed(m Member) bool {
	kind := m.Value.Kind()
	switch m.Name {
	case "$schema", "$id", "id", "$comment":
		return false
	case "type":
		types := names(m.Value)
		return len(types) > 0 && len(types) == max(1, len(Items(m.Value))) && !slices.ContainsFunc(types, func(t string) bool {
			return !slices.Contains([]string{"object", "array", "string", "number", "integer", "boolean", "null"}, t)
		})
	case "required", "enum", "anyOf", "oneOf", "allOf", "prefixItems", "examples":
		return len(Items(m.Value)) > 0
	case "properties", "patternProperties", "$defs", "definitions", "not":
		return kind == '{'
	case "additionalProperties":
		return kind == '{' || kind == 't' || kind == 'f'
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems":
		return kind == '0'
	case "description", "title", "format", "pattern", "$ref":
		return kind == '"'
	}
	return true
}

// Is reports whether a schema's type is, or includes, the named one.
func (o Object) Is(typeName string) bool { return slices.Contains(names(o.Get("type")), typeName) }

// Required returns the names of a schema's required properties.
func (o Object) Required() []string { return names(o.Get("required")) }

// Demote moves the keywords that a vendor would refuse into the description.
func (o *Object) Demote(refused func(Member) bool) {
	var moved Object
	*o = slices.DeleteFunc(*o, func(m Member) bool {
		if refused(m) {
			moved = append(moved, m)
			return true
		}
		return false
	})
	if moved != nil {
		o.Set("description", Quote(strings.TrimSpace(o.Text("description")+" Must also match: "+string(moved.JSON()))))
	}
}

// names returns a string, or the distinct strings of a list.
func names(value jsontext.Value) (list []string) {
	if value.Kind() == '"' {
		return []string{unquote(value)}
	}
	seen := map[string]bool{}
	for _, item := range Items(value) {
		if name := unquote(item); item.Kind() == '"' && !seen[name] {
			seen[name], list = true, append(list, name)
		}
	}
	return list
}

func quoteAll(list []string) jsontext.Value {
	values := make([]jsontext.Value, len(list))
	for i, s := range list {
		values[i] = Quote(s)
	}
	return List(values)
}

// A resolver follows references within one schema.
type resolver struct {
	root    jsontext.Value
	objects map[string]Object // parsed already, by path
}

// find returns the object that a reference points to, or nil.
func (r *resolver) find(ref string) jsontext.Value {
	ref, err := url.PathUnescape(ref)
	path := strings.Split(ref, "/")
	if err != nil || path[0] != "#" || len(path) > 2*maxDepth {
		return nil
	}
	if r.objects == nil {
		r.objects = map[string]Object{}
	}
	value, at := r.root, ""
	for _, name := range path[1:] {
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(Items(value)) {
			value = Items(value)[i]
		} else {
			if r.objects[at] == nil {
				r.objects[at] = ParseObject(value)
			}
			value = r.objects[at].Get(strings.ReplaceAll(strings.ReplaceAll(name, "~1", "/"), "~0", "~"))
		}
		at += "/" + name
	}
	if value.Kind() != '{' {
		return nil
	}
	return value
}

// Recursive reports whether following a schema's references can go on for ever.
func Recursive(schema []byte) bool {
	refs := resolver{root: schema}
	inside := map[string]bool{} // false once a target is known to end
	var loops func(jsontext.Value) bool
	loops = func(target jsontext.Value) (found bool) {
		rewrite(target, func(s *Object) {
			if ref := s.Text("$ref"); ref != "" && !found {
				var seen bool
				if found, seen = inside[ref]; !seen {
					inside[ref] = true
					found = loops(refs.find(ref))
					inside[ref] = false
				}
			}
		}, 0)
		return found
	}
	return loops(schema)
}

// toolSchema returns a sound schema whose root is a plain object.
func toolSchema(schema []byte) jsontext.Value {
	sound := Sound(schema)
	root := ParseObject(sound)
	f := flattener{refs: resolver{root: sound}, seen: map[string]bool{"#": true}}
	f.add(root, true)
	if f.merged {
		root.Delete("additionalProperties")
	}
	root.Demote(func(m Member) bool {
		return slices.Contains([]string{"anyOf", "oneOf", "allOf", "not", "enum", "const", "if", "then", "else"}, m.Name)
	})
	root.Delete("$ref", "items", "required")
	root.Set("type", Quote("object"))
	root.Set("properties", f.properties.JSON())
	required := slices.DeleteFunc(names(quoteAll(f.required)), func(name string) bool { return f.properties.Get(name) == nil })
	if len(required) > 0 {
		root.Set("required", quoteAll(required))
	}
	if bytes.Contains(sound, []byte(`"$ref"`)) { // references may have pointed into what is gone
		return Sound(root.JSON())
	}
	return root.JSON()
}

// A flattener gathers the properties of a root's references and unions.
type flattener struct {
	refs       resolver
	seen       map[string]bool
	properties Object
	required   []string
	merged     bool
}

// add takes in a schema, which the arguments always or only sometimes match.
func (f *flattener) add(s Object, always bool) {
	for _, m := range ParseObject(s.Get("properties")) {
		if old := f.properties.Get(m.Name); old != nil && string(old) != string(m.Value) {
			options := []jsontext.Value{old}
			if union := ParseObject(old); len(union) == 1 && union.Get("anyOf") != nil {
				options = Items(union.Get("anyOf"))
			}
			m.Value = Object{{"anyOf", List(append(options, m.Value))}}.JSON()
		}
		f.properties.Set(m.Name, m.Value)
	}
	if always {
		f.required = append(f.required, s.Required()...)
	}
	if ref := s.Text("$ref"); ref != "" && !f.seen[ref] {
		f.seen[ref], f.merged = true, true
		f.add(ParseObject(f.refs.find(ref)), always)
	}
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		for _, branch := range Items(s.Get(keyword)) {
			f.merged = true
			f.add(ParseObject(branch), always && keyword == "allOf")
		}
	}
}

// Seal forbids unlisted properties, as constrained decoding needs. It reports
// false for a schema that can't do without them, or that allows any value.
func (o *Object) Seal() bool {
	if !o.Is("object") {
		return o.Get("type") != nil || o.Get("$ref") != nil || o.Get("anyOf") != nil || o.Get("enum") != nil || o.Get("const") != nil
	}
	extra := o.Get("additionalProperties")
	o.Set("additionalProperties", []byte("false"))
	listed := len(ParseObject(o.Get("properties"))) > 0
	return o.Get("patternProperties") == nil && o.Get("anyOf") == nil && (extra.Kind() == 'f' || extra == nil && listed)
}
