package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/rein/rein/internal/shellword"
)

// A word is one argument.
type word struct {
	text    string // without its quoting; as written, if it is unknown
	shown   string // quoted only where it must be
	unknown bool   // it depends on a variable, a substitution or braces
	glob    bool
}

func (w word) isOption() bool { return strings.HasPrefix(w.text, "-") }

// program ignores case, as the file systems of macOS and Windows do.
func program(w word) string {
	return strings.TrimSuffix(strings.ToLower(path.Base(w.text)), ".exe")
}

func join(words []word) string {
	texts := make([]string, len(words))
	for i, w := range words {
		texts[i] = w.text
	}
	return strings.Join(texts, " ")
}

func source(text string, node syntax.Node) string {
	end := min(int(node.End().Offset()), len(text))
	return text[min(int(node.Pos().Offset()), end):end]
}

func readWords(text string, nodes []*syntax.Word) []word {
	words := make([]word, len(nodes))
	for i, node := range nodes {
		words[i] = readWord(text, node)
	}
	return words
}

func readWord(text string, node *syntax.Word) word {
	written := source(text, node)
	unknown, w := word{text: written, shown: written, unknown: true}, word{}
	isLiteral := func(part syntax.WordPart) bool { _, ok := part.(*syntax.Lit); return ok }
	for _, part := range node.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			w.glob = w.glob || part.Value != "[" && strings.ContainsAny(part.Value, "*?[") || part.Value == "[" && len(node.Parts) > 1
		case *syntax.SglQuoted:
		case *syntax.DblQuoted:
			if slices.ContainsFunc(part.Parts, func(p syntax.WordPart) bool { return !isLiteral(p) }) {
				return unknown
			}
		default:
			return unknown
		}
	}
	braced := *node
	syntax.SplitBraces(&braced)
	if slices.ContainsFunc(braced.Parts, func(p syntax.WordPart) bool { _, ok := p.(*syntax.BraceExp); return ok }) {
		return unknown
	}
	// The empty quotes in front keep ~name from being looked up on this machine.
	fields, err := expand.Fields(&expand.Config{}, &syntax.Word{Parts: append([]syntax.WordPart{&syntax.SglQuoted{}}, node.Parts...)})
	if err != nil || len(fields) != 1 {
		return unknown
	}
	if w.text, w.shown = fields[0], fields[0]; w.text == "" || strings.ContainsAny(w.text, " \t\n'\"\\$`") {
		w.shown = shellword.Quote(w.text)
	}
	return w
}
