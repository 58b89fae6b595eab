package mcp

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// A name depends on its server and its tool alone, so that a rule, an approval or
// a stored call never comes to mean another tool when a server's list changes.

const (
	separator    = "__"
	maxNameBytes = 64
	// maxServerBytes leaves room for a few letters of the tool and a checksum.
	maxServerBytes = 48
)

func unsafeRune(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// prefixFor returns what all of a server's tools begin with. It holds the separator
// only at its end, so no tool of one server can pass for another server's.
func prefixFor(server string) string {
	name := strings.Join(strings.FieldsFunc(server, func(r rune) bool { return r == '_' || unsafeRune(r) }), "_")
	if name == "" || name[0] <= '9' { // Gemini refuses a digit or a dash first
		name = "_" + name
	}
	if name == "_" || len(name) > maxServerBytes {
		name = stamped(name, server, maxServerBytes)
	}
	return name + separator
}

// toolName returns a name that every provider takes. One that had to change ends
// in a checksum of the original.
func toolName(prefix, tool string) string {
	if tool != "" && len(prefix+tool) <= maxNameBytes && !strings.ContainsFunc(tool, unsafeRune) {
		return prefix + tool
	}
	return prefix + stamped(strings.Join(strings.FieldsFunc(tool, unsafeRune), "_"), tool, maxNameBytes-len(prefix))
}

func stamped(name, original string, limit int) string {
	sum := sha256.Sum256([]byte(original))
	suffix := fmt.Sprintf("_%x", sum[:4])
	return strings.TrimRight(name[:min(len(name), limit-len(suffix))], "_") + suffix
}
