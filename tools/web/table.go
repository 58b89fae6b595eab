package web

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/JohannesKaufmann/dom"
	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"golang.org/x/net/html"
)

const maxSpanColumns = 100

// renderTable keeps each value in its column, whatever cells span. The library's
// own plugin gives up on a table that holds a list, and puts no bound on spans.
func renderTable(ctx converter.Context, w converter.Writer, table *html.Node) converter.RenderStatus {
	if dom.GetAttributeOr(table, "role", "") == "presentation" || dom.ContainsNode(table, func(n *html.Node) bool {
		return dom.NodeName(n) == "table" || dom.NodeName(n) == "pre"
	}) {
		return converter.RenderTryNext // it lays the page out
	}
	text := func(n *html.Node) string {
		var buf bytes.Buffer
		ctx.RenderChildNodes(ctx, &buf, n)
		return strings.ReplaceAll(strings.Join(strings.Fields(buf.String()), " "), "|", `\|`)
	}
	span := func(cell *html.Node, name string) int {
		n, _ := strconv.Atoi(strings.TrimSpace(dom.GetAttributeOr(cell, name, "")))
		return max(n, 1)
	}
	var out strings.Builder
	var takenUntil [maxSpanColumns]int // the row at which each column is free again
	row := 0
	for n := range table.Descendants() {
		if name := dom.NodeName(n); name == "caption" {
			out.WriteString(text(n) + "\n\n")
		} else if name == "tr" {
			var cells []string
			for _, cell := range dom.AllChildElements(n) {
				for len(cells) < maxSpanColumns && takenUntil[len(cells)] > row {
					cells = append(cells, "")
				}
				first := len(cells)
				cells = append(cells, text(cell))
				for column := first; column < maxSpanColumns && column-first < span(cell, "colspan"); column++ {
					if takenUntil[column] = row + min(span(cell, "rowspan"), 1<<16); column > first {
						cells = append(cells, "")
					}
				}
			}
			out.WriteString("| " + strings.Join(cells, " | ") + " |\n")
			if row++; row == 1 {
				out.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
			}
		}
	}
	_, _ = w.WriteString("\n\n" + out.String() + "\n\n") // it writes to memory
	return converter.RenderSuccess
}

// renderRaised keeps 10² from reading as 102, and a footnote's mark from joining a number.
func renderRaised(ctx converter.Context, w converter.Writer, n *html.Node) converter.RenderStatus {
	_ = w.WriteByte('^')
	ctx.RenderChildNodes(ctx, w, n)
	return converter.RenderSuccess
}
