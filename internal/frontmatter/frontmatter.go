// Package frontmatter reads and writes Markdown that starts with YAML between two
// lines of dashes. It takes what people write, also where YAML is stricter: keys
// in any letter case, and a value with a colon in it.
package frontmatter

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxFrontBytes = 64 << 10

// Parse decodes the front matter into a struct, by its yaml tags, and returns the
// body. Unknown fields are ignored. The text is as package textfile returns it.
func Parse(text string, into any) (body string, err error) {
	isFence := func(line string) bool { return strings.TrimRight(line, " \t\n") == "---" }
	first, rest, _ := strings.Cut(strings.TrimLeft(text, " \t\n"), "\n")
	if !isFence(first) {
		return "", errors.New("it has no front matter: start it with a line of ---, the fields, and another line of ---")
	}
	front := []string{"\n"} // in the fence's place, so that errors give the file's line numbers
	size := 0
	for line := range strings.Lines(rest) {
		if size += len(line); isFence(line) {
			return strings.Trim(rest[size:], "\n"), decode(front, into)
		} else if size > maxFrontBytes {
			break
		}
		front = append(front, strings.ReplaceAll(line, "\u00a0", " ")) // as pasted from a page
	}
	return "", fmt.Errorf("its front matter does not end within %d KB: close it with a line of ---", maxFrontBytes>>10)
}

func decode(lines []string, into any) error {
	var doc yaml.Node
	err := yaml.Unmarshal([]byte(strings.Join(lines, "")), &doc)
	if err != nil && yaml.Unmarshal([]byte(quoteFaulty(lines)), &doc) != nil {
		return fmt.Errorf("its front matter is not valid: %w", err)
	} else if len(doc.Content) == 0 {
		return nil
	}
	fields := doc.Content[0]
	if fields.Kind != yaml.MappingNode {
		return errors.New("its front matter is not a list of fields: write each as name: value")
	}
	for i := 0; i < len(fields.Content); i += 2 {
		fields.Content[i].Value = strings.ToLower(fields.Content[i].Value)
	}
	if err := fields.Decode(into); err != nil {
		return fmt.Errorf("its front matter is not valid: %w", err)
	}
	return nil
}

// quoteFaulty turns each field that is not YAML into plain text, with its indented lines.
func quoteFaulty(lines []string) string {
	var out strings.Builder
	for len(lines) > 0 {
		n := 1
		for n < len(lines) && strings.ContainsAny(lines[n][:1], " \t\n-") {
			n++
		}
		field := strings.Join(lines[:n], "")
		if key, value, ok := strings.Cut(field, ":"); ok && yaml.Unmarshal([]byte(field), new(yaml.Node)) != nil {
			field = key + ": " + strconv.Quote(strings.Join(strings.Fields(value), " ")) + "\n"
		}
		out.WriteString(field)
		lines = lines[n:]
	}
	return out.String()
}

// Format returns a file that [Parse] reads back.
func Format(front any, body string) (string, error) {
	fields, err := yaml.Marshal(front)
	return fmt.Sprintf("---\n%s---\n\n%s\n", fields, body), err
}
