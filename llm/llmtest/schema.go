package llmtest

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// schemaRules are what one vendor, in one mode, demands of a JSON Schema.
type schemaRules struct {
	objectRoot  bool     // the root is an object
	plainRoot   bool     // and no union
	items       bool     // arrays have items
	closed      bool     // objects set additionalProperties to false
	allRequired bool     // and require every property
	oneType     bool     // a type is never a list
	acyclic     bool     // no reference leads back to itself
	refused     []string // keywords
}

func (d *decoder) checkSchema(owner string, schema jsontext.Value, rules schemaRules) {
	var root object
	d.unmarshal(schema, &root)
	require := func(ok bool, format string, args ...any) {
		d.require(ok, "Invalid schema for %q: "+format+".", append([]any{owner}, args...)...)
	}
	require(!rules.objectRoot || hasType(root, "object"), `the root must have the type "object"`)
	for _, key := range []string{"anyOf", "oneOf", "allOf"} {
		require(!rules.plainRoot || root[key] == nil, "%s is not supported at the root", key)
	}

	// A reference is false here while it is being followed, and true afterwards.
	followed := map[string]bool{"#": false}
	var walk func(node object)
	walk = func(node object) {
		for _, key := range rules.refused {
			_, has := node[key]
			require(!has, "%s is not supported", key)
		}
		_, list := node["type"].([]any)
		require(!rules.oneType || !list, "a type can't be a list")
		require(!rules.items || !hasType(node, "array") || node["items"] != nil, "an array has no items")
		require(!rules.closed || !hasType(node, "object") || node["additionalProperties"] == false, "additionalProperties must be false")
		properties, _ := node["properties"].(object)
		required, _ := node["required"].([]any)
		for _, name := range slices.Sorted(maps.Keys(properties)) {
			require(!rules.allRequired || slices.Contains(required, any(name)), "required lacks the property %q", name)
		}
		if ref, ok := node["$ref"].(string); ok {
			done, seen := followed[ref]
			require(!rules.acyclic || done || !seen, "the reference %q is recursive", ref)
			if !seen {
				target := resolve(root, ref)
				require(target != nil, "the reference %q leads nowhere", ref)
				followed[ref] = false
				child, _ := target.(object)
				walk(child)
				followed[ref] = true
			}
		}
		for _, child := range subschemas(node) {
			if child, ok := child.(object); ok {
				walk(child)
			}
		}
	}
	walk(root)
}

func subschemas(node object) []any {
	var children []any
	for _, key := range []string{"properties", "$defs", "definitions"} {
		named, _ := node[key].(object)
		for _, name := range slices.Sorted(maps.Keys(named)) {
			children = append(children, named[name])
		}
	}
	for _, key := range []string{"anyOf", "oneOf", "allOf", "prefixItems"} {
		list, _ := node[key].([]any)
		children = append(children, list...)
	}
	return append(children, node["items"], node["additionalProperties"])
}

// hasType ignores letter case, because Gemini's own types are in capitals.
func hasType(node object, want string) bool {
	if list, ok := node["type"].([]any); ok {
		return slices.Contains(list, any(want))
	}
	name, _ := node["type"].(string)
	return strings.EqualFold(name, want)
}

// resolve follows a JSON Pointer within the schema, or returns nil.
func resolve(root object, ref string) any {
	ref, _ = url.PathUnescape(ref)
	pointer, ok := strings.CutPrefix(ref, "#")
	if !ok {
		return nil
	}
	var at any = root
	for token := range jsontext.Pointer(pointer).Tokens() {
		switch node := at.(type) {
		case object:
			at = node[token]
		case []any:
			i, err := strconv.Atoi(token)
			if err != nil || i < 0 || i >= len(node) {
				return nil
			}
			at = node[i]
		default:
			return nil
		}
	}
	return at
}
