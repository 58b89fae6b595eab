package batch_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/rein/rein/batch"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// report returns a report's text, and its elements with the names of their attributes.
func report(t *testing.T, path string) (text string, shape []string) {
	page, err := html.Parse(strings.NewReader(read(path)))
	must(t, err)
	for node := range page.Descendants() {
		switch node.Type {
		case html.TextNode:
			text += node.Data
		case html.ElementNode:
			shape = append(shape, node.Data)
		}
		for _, attr := range node.Attr {
			if shape = append(shape, attr.Key); strings.Contains(attr.Val, "ZgotmplZ") || strings.Contains(attr.Val, "NaN") || attr.Key == "src" || strings.Contains(attr.Val, "//") {
				t.Errorf("%s has %s=%q", node.Data, attr.Key, attr.Val)
			}
		}
	}
	return text, shape
}

func TestTextInTheReportStaysText(t *testing.T) {
	reportOf := func(text string) (string, []string) {
		model := named("test/"+text, func(req *llm.Request) llmtest.Turn {
			if prompt(req) == "fail" {
				return llmtest.Turn{Err: &llm.Error{Kind: llm.ErrAuth, Message: "error " + text}}
			}
			return llmtest.Say("answer " + text)
		})
		b := newBatch(t, model, tasks(batch.Task{ID: "id " + text, Prompt: "prompt " + text, Expected: "expected " + text}, batch.Task{ID: "b", Prompt: "fail"}, batch.Task{ID: "c", Prompt: "Go"}))
		b.Concurrency, b.Agent.Instructions = 1, "instructions "+text
		summary, _ := run(t, b)
		return report(t, summary.Report)
	}
	const markup = `"'></pre></style><script>x()</script><img src=x onerror=x()>&amp;{{.}}`
	_, plain := reportOf("plain")
	text, shape := reportOf(markup)
	for _, where := range []string{"test/", "id ", "prompt ", "expected ", "answer ", "error ", "instructions "} {
		has(t, text, where+markup)
	}
	is(t, "the same elements as with plain text", slices.Equal(shape, plain), true)
}

func TestTheReportComparesTheModelsAndStaysSmall(t *testing.T) {
	var list []batch.Task
	for i := range 130 {
		list = append(list, batch.Task{ID: fmt.Sprint("id-", i), Prompt: fmt.Sprint(i), Expected: fmt.Sprint(i)})
	}
	b := newBatch(t, nil, tasks(list...))
	b.Repeat, b.Models = 2, []batch.Model{{Model: echo()}, {Model: named("test/weak", func(req *llm.Request) llmtest.Turn {
		return llmtest.Say(prompt(req)[:min(2, len(prompt(req)))])
	})}}
	summary, _ := run(t, b)
	is(t, "scores", [2]float64{summary.Models[0].Score, summary.Models[1].Score}, [2]float64{1, 100.0 / 130})
	text, _ := report(t, summary.Report)
	has(t, text, "130 tasks × 2 models × 2 repeats = 520 attempts", "76.9% (69% to 83.3%)", "125 of 130", "id-129")
}
