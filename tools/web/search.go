package web

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/rein/rein/internal/clip"
)

// A Searcher is a search service. It is safe for concurrent use, and its errors go to the model.
type Searcher interface {
	Search(context.Context, Query) ([]Result, error)
}

// A Query is what the model asks of web_search.
type Query struct {
	Text string `json:"query"`
	// Count is the most results to return.
	Count int `json:"count" default:"5" min:"1" max:"20"`
}

// A Result is one page that a search found, in plain text.
type Result struct {
	Title, URL, Snippet string
	// Date is when the page was published, in any form. It may be empty.
	Date string
}

func (t Toolset) search(ctx context.Context, q Query) (string, error) {
	if q.Text = strings.TrimSpace(q.Text); q.Text == "" {
		return "", errors.New("the query is empty")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, t.Timeout, fmt.Errorf("the search got no answer within %v", t.Timeout))
	defer cancel()
	results, err := t.Searcher.Search(ctx, q)
	if err != nil {
		return "", err
	} else if len(results) == 0 {
		return "No results. Try fewer or other words.", nil
	}
	line := func(text string) string { return clip.Head(strings.Join(strings.Fields(text), " "), 600) }
	entries := make([]string, min(len(results), q.Count))
	for i := range entries {
		r := results[i]
		if r.Date != "" {
			r.Title += " (" + r.Date + ")"
		}
		entries[i] = fmt.Sprintf("%d. %s\n%s\n%s", i+1, line(r.Title), r.URL, line(r.Snippet))
	}
	return strings.Join(entries, "\n\n"), nil
}
