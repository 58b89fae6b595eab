package chat

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/internal/screen"
)

// maxStyledBytes bounds a line that is parsed for emphasis, which can take quadratic time.
const maxStyledBytes = 8 << 10

// The patterns are compiled at first use, so that other subcommands don't pay for them.
var (
	fencePattern = pattern("^[ \t]*(```+|~~~+)([^`]*)$")
	// Its groups are the quotes and indent, a heading's or an item's mark, and the rest.
	blockPattern = pattern(`^((?:[ \t]|> |>$)*)(#{1,6} +|[-*+] +|\d{1,9}[.)] +)?(.*)$`)
	rulePattern  = pattern(`^ *(?:(?:- *){3,}|(?:\* *){3,}|(?:_ *){3,})$`)
	cellPattern  = pattern(`\|((?:\\.?|[^|\\])*)`)

	inlineParser = sync.OnceValue(func() parser.Parser {
		return parser.NewParser(parser.WithBlockParsers(util.Prioritized(parser.NewParagraphParser(), 1)), parser.WithInlineParsers(
			util.Prioritized(parser.NewCodeSpanParser(), 1), util.Prioritized(parser.NewLinkParser(), 2), util.Prioritized(parser.NewEmphasisParser(), 3)))
	})
)

func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

// A markdown renders a reply as it streams. A line is final once it has ended, so
// nothing is rendered twice, and only a table is held back.
type markdown struct {
	width int
	color bool

	line  []byte   // has not ended
	fence string   // that opened the code block, inside one
	table []string // rows so far
}

// add takes more text, and returns the lines that are now final, escaped and styled.
func (m *markdown) add(delta string) (out []string) {
	for piece := range strings.Lines(delta) {
		m.line = append(m.line, piece...)
		if strings.HasSuffix(piece, "\n") {
			out, m.line = append(out, m.render(string(m.line))...), m.line[:0]
		}
	}
	return out
}

// end returns the rest, and makes ready for another reply.
func (m *markdown) end() (out []string) {
	if len(m.line) > 0 {
		out = m.add("\n")
	}
	m.fence = ""
	return append(out, m.endTable()...)
}

// unfinished returns the last of what end would, for the time being.
func (m *markdown) unfinished() []string {
	rest := markdown{width: m.width, color: m.color, fence: m.fence, table: slices.Clone(m.table[max(0, len(m.table)-20):])}
	rest.line = []byte(clip.Tail(string(m.line[max(0, len(m.line)-maxStyledBytes):]), maxStyledBytes/2))
	if lines := rest.end(); len(lines) > 0 {
		return strings.Split(ansi.Hardwrap(strings.Join(lines, "\n"), m.width, true), "\n")
	}
	return nil
}

func (m *markdown) style(on, text, off string) string {
	if !m.color || text == "" {
		return text
	}
	return "\x1b[" + on + "m" + text + "\x1b[" + off + "m"
}

func (m *markdown) render(line string) []string {
	line = strings.ReplaceAll(screen.Escape(clip.Clean(strings.TrimRight(line, "\r\n"))), "\t", "    ")
	fence := fencePattern().FindStringSubmatch(line)
	switch {
	case m.fence != "" && fence != nil && strings.HasPrefix(fence[1], m.fence) && strings.TrimSpace(fence[2]) == "":
		m.fence = ""
		return []string{m.style(screen.Dim, line, "22")}
	case m.fence != "" && line == "":
		return []string{" "} // empty lines of prose are merged, and those of code are not
	case m.fence != "":
		return []string{m.style(screen.Cyan, line, "39")} // unwrapped, so that it can be copied
	case strings.HasPrefix(strings.TrimSpace(line), "|") && len(line) < maxStyledBytes:
		m.table = append(m.table, strings.TrimSpace(line))
		return nil
	}
	out := m.endTable()
	switch {
	case fence != nil:
		m.fence = fence[1]
		return append(out, m.style(screen.Dim, line, "22"))
	case strings.TrimSpace(line) == "":
		return append(out, "")
	case rulePattern().MatchString(line):
		return append(out, m.style(screen.Dim, strings.Repeat("─", min(m.width, 40)), "22"))
	}
	parts := blockPattern().FindStringSubmatch(line)
	indent, mark, body := strings.ReplaceAll(parts[1], ">", "│"), parts[2], m.inline(parts[3])
	if strings.HasPrefix(mark, "#") && m.color {
		mark, body = "", m.style("1;4", ansi.Strip(body), "22;24")
	} else if strings.IndexAny(mark, "-*+") == 0 {
		mark = "• "
	}
	return append(out, hang(indent+mark, indent+strings.Repeat(" ", ansi.StringWidth(mark)), body, m.width)...)
}

// hang wraps text between words, after a prefix for the first line and one for the others.
func hang(first, others, text string, width int) []string {
	lines := strings.Split(ansi.Wrap(strings.ReplaceAll(text, "\t", "    "), max(4, width-ansi.StringWidth(others)), ""), "\n")
	for i := range lines {
		lines[i], first = first+lines[i], others
	}
	return lines
}

// inline styles emphasis, code and links. Without colour their marks stay.
func (m *markdown) inline(line string) string {
	if !m.color || len(line) > maxStyledBytes || !strings.ContainsAny(line, "*_`[") {
		return line
	}
	source := []byte(line)
	var render func(ast.Node) string
	render = func(node ast.Node) string {
		var inner strings.Builder
		for child := node.FirstChild(); child != nil; child = child.NextSibling() {
			inner.WriteString(render(child))
		}
		link := func(target []byte) string {
			if inner.String() == string(target) {
				return inner.String()
			}
			return inner.String() + " " + m.style(screen.Dim, "("+string(target)+")", "22")
		}
		switch node := node.(type) {
		case *ast.Text:
			if node.IsRaw() {
				return string(node.Value(source))
			}
			return string(util.UnescapePunctuations(node.Value(source)))
		case *ast.CodeSpan:
			return m.style(screen.Cyan, inner.String(), "39")
		case *ast.Emphasis:
			if node.Level == 1 {
				return m.style("3", inner.String(), "23")
			}
			return m.style(screen.Bold, inner.String(), "22")
		case *ast.Link:
			return link(node.Destination)
		case *ast.Image:
			return link(node.Destination)
		}
		return inner.String()
	}
	return render(inlineParser().Parse(text.NewReader(source)))
}

// endTable lines up the columns of the rows so far, and wraps the widest to fit.
func (m *markdown) endTable() (out []string) {
	const gap = 2
	source := m.table
	m.table = nil
	var rows [][]string // nil for the rule under the head
	var widths []int
	for i, line := range source {
		var cells []string
		if i != 1 || strings.Trim(line, "|:- ") != "" {
			for col, cell := range cellPattern().FindAllStringSubmatch(strings.TrimSuffix(line, "|"), -1) {
				cells = append(cells, m.inline(strings.ReplaceAll(strings.TrimSpace(cell[1]), `\|`, "|")))
				if col == len(widths) {
					widths = append(widths, 4)
				}
				widths[col] = min(m.width, max(widths[col], ansi.StringWidth(cells[col])))
			}
		}
		rows = append(rows, cells)
	}
	total := -gap
	for _, width := range widths {
		total += width + gap
	}
	if len(rows) < 2 || rows[1] != nil || len(widths) == 0 || len(widths)*(6+gap) > m.width {
		return source // it is no table, or has no room to be one
	}
	for ; total > m.width; total-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	for _, cells := range rows {
		if cells == nil {
			out = append(out, m.style(screen.Dim, strings.Repeat("─", total), "22"))
		}
		var lines []string
		start := 0
		for col, cell := range cells {
			if ansi.StringWidth(cell) > widths[col] {
				cell = ansi.Strip(cell) // a style would run on into the next column
			}
			for y, piece := range hang("", "", cell, widths[col]) {
				if y == len(lines) {
					lines = append(lines, "")
				}
				lines[y] += strings.Repeat(" ", max(0, start-ansi.StringWidth(lines[y]))) + piece
			}
			start += widths[col] + gap
		}
		out = append(out, lines...)
	}
	return out
}
