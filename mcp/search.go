package mcp

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/internal/screen"
)

// arrange returns all the tools. While the model would see more than limit, the
// largest server's are deferred behind a search tool.
func arrange(clients []*client, limit int) (tools []*rein.Tool) {
	shown := 0
	for _, c := range clients {
		shown += len(c.tools)
	}
	deferred := map[*client]bool{}
	for _, c := range slices.SortedStableFunc(slices.Values(clients), func(a, b *client) int { return len(b.tools) - len(a.tools) }) {
		if limit > 0 && shown > limit && len(c.tools) > 1 {
			deferred[c], shown = true, shown-len(c.tools)+1
		}
	}
	for _, c := range clients {
		if !deferred[c] {
			tools = append(tools, c.tools...)
			continue
		}
		tools = append(tools, c.searchTool())
		for _, t := range c.tools {
			hidden := *t
			hidden.Deferred = true
			tools = append(tools, &hidden)
		}
	}
	return tools
}

type searchArgs struct {
	Query string `json:"query" jsonschema:"tool names, or a few keywords" min:"1" max:"1000"`
	Limit int    `json:"limit" default:"5" min:"1" max:"20"`
}

func (c *client) searchTool() *rein.Tool {
	tools, prefix := c.tools, c.prefix
	names := make([]string, len(tools))
	for i, t := range tools {
		names[i] = strings.TrimPrefix(t.Name, prefix)
	}
	description := fmt.Sprintf("Finds tools of the %s server and loads them, so that you can call them from your next turn. It has %d: %s",
		c.name, len(tools), clip.Middle(strings.Join(names, ", "), 3000, nil))
	return c.own(rein.Func("search_tools", description, func(ctx context.Context, args searchArgs) (string, error) {
		found := search(tools, prefix, args.Query)
		if len(found) == 0 {
			return "No tool matches. Try other words, or a name from this tool's description.", nil
		}
		var change rein.Change
		text := "These tools are now loaded:"
		for _, t := range found[:min(len(found), args.Limit)] {
			change.Enable = append(change.Enable, t.Name)
			text += fmt.Sprintf("\n%s: %s", t.Name, summary(t.Description))
		}
		if more := len(found) - args.Limit; more > 0 {
			text += fmt.Sprintf("\n%d more match less well.", more)
		}
		rein.CallFrom(ctx).Change(change)
		return text, nil
	}))
}

// search returns the tools that the query names or, failing that, those that have
// its words, best first. A rare word counts for more, and so does one in a name.
func search(tools []*rein.Tool, prefix, query string) (found []*rein.Tool) {
	terms := strings.FieldsFunc(query, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	names, texts := make([]string, len(tools)), make([]string, len(tools))
	for i, t := range tools {
		if slices.ContainsFunc(terms, func(term string) bool { return term == t.Name || prefix+term == t.Name }) {
			found = append(found, t)
		}
		names[i], texts[i] = strings.ToLower(t.Name[len(prefix):]), strings.ToLower(t.Description)
	}
	if len(found) == len(terms) {
		return found
	}
	scores := map[*rein.Tool]float64{}
	for _, t := range found {
		scores[t] = math.Inf(1)
	}
	for word := range strings.FieldsFuncSeq(strings.ToLower(query), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		if len(word) > 3 {
			word = strings.TrimSuffix(word, "s")
		}
		hits := map[*rein.Tool]float64{}
		for i, t := range tools {
			if strings.Contains(names[i], word) {
				hits[t] = 3
			} else if strings.Contains(texts[i], word) {
				hits[t] = 1
			}
		}
		for t, weight := range hits {
			scores[t] += weight * math.Log(1+float64(len(tools))/float64(len(hits)))
		}
	}
	found = slices.DeleteFunc(slices.Clone(tools), func(t *rein.Tool) bool { return scores[t] == 0 })
	slices.SortStableFunc(found, func(a, b *rein.Tool) int { return cmp.Compare(scores[b], scores[a]) })
	return found
}

// summary returns the start of a description, on one line.
func summary(description string) string {
	return screen.Line(strings.Join(strings.Fields(description), " "), 200)
}
