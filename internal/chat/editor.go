package chat

import (
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// An editor is text with a cursor, and the keys of a shell's prompt. Bubble Tea's own
// text area is not used, since importing it has every subcommand run tmux as it starts.
type editor struct {
	text  string // printable characters and newlines
	at    int
	width int
}

// A row is the part of the text that is on one line of the screen.
type row struct{ start, end int }

// character returns the length and the width of the first thing in text that a reader sees as one.
func character(text string) (size, width int) {
	cluster, width := ansi.FirstGraphemeCluster(text, ansi.WcWidth)
	return len(cluster), width
}

// rows wraps the text, between words where it can, and finds the cursor's row.
func (e *editor) rows() (rows []row, cursor int) {
	start, word, used := 0, 0, 0
	for i := 0; i < len(e.text); {
		switch size, width := character(e.text[i:]); {
		case e.text[i] == '\n':
			rows, start, used = append(rows, row{start, i}), i+1, 0
			i++
		case used+width > e.width && used > 0:
			if word > start {
				i = word
			}
			rows, start, used = append(rows, row{start, i}), i, 0
		case e.text[i] == ' ':
			word = i + size
			fallthrough
		default:
			i, used = i+size, used+width
		}
	}
	rows = append(rows, row{start, len(e.text)})
	for cursor+1 < len(rows) && rows[cursor+1].start <= e.at {
		cursor++
	}
	return rows, cursor
}

// view returns at most height rows around the cursor, and its place in them.
func (e *editor) view(height int) (lines []string, x, y int) {
	rows, cursor := e.rows()
	top := max(0, cursor-height+1)
	for _, r := range rows[top:min(len(rows), top+height)] {
		lines = append(lines, e.text[r.start:r.end])
	}
	return lines, ansi.StringWidthWc(e.text[rows[cursor].start:e.at]), cursor - top
}

// climb moves the cursor up or down, and reports whether there is such a row.
func (e *editor) climb(by int) bool {
	rows, cursor := e.rows()
	if cursor+by < 0 || cursor+by >= len(rows) {
		return false
	}
	to, column := rows[cursor+by], ansi.StringWidthWc(e.text[rows[cursor].start:e.at])
	e.at = to.start + len(ansi.TruncateWc(e.text[to.start:to.end], column, ""))
	if next := cursor + by + 1; next < len(rows) && e.at == rows[next].start { // the end of a wrapped row is on the next
		e.at = e.left()
	}
	return true
}

func (e *editor) lineStart() int { return strings.LastIndexByte(e.text[:e.at], '\n') + 1 }

func (e *editor) lineEnd() int { return e.at + strings.IndexByte(e.text[e.at:]+"\n", '\n') }

func (e *editor) left() int {
	before := max(0, e.at-1)
	for i := e.lineStart(); i < e.at; {
		size, _ := character(e.text[i:])
		before, i = i, i+size
	}
	return before
}

func (e *editor) right() int {
	size, _ := character(e.text[e.at:])
	return e.at + size
}

func inWord(r rune) bool { return !unicode.IsSpace(r) }

func (e *editor) wordLeft() int {
	return len(strings.TrimRightFunc(strings.TrimRightFunc(e.text[:e.at], unicode.IsSpace), inWord))
}

func (e *editor) wordRight() int {
	return len(e.text) - len(strings.TrimLeftFunc(strings.TrimLeftFunc(e.text[e.at:], unicode.IsSpace), inWord))
}

// replace puts text in place of what lies between the cursor and another place.
func (e *editor) replace(to int, text string) {
	from, to := min(e.at, to), max(e.at, to)
	e.text, e.at = e.text[:from]+text+e.text[to:], from+len(text)
}

// press does what a key stands for, and reports whether it knew the key.
func (e *editor) press(key string) bool {
	switch key {
	case "left", "ctrl+b":
		e.at = e.left()
	case "right", "ctrl+f":
		e.at = e.right()
	case "alt+left", "ctrl+left", "alt+b":
		e.at = e.wordLeft()
	case "alt+right", "ctrl+right", "alt+f":
		e.at = e.wordRight()
	case "home", "ctrl+a":
		e.at = e.lineStart()
	case "end", "ctrl+e":
		e.at = e.lineEnd()
	case "backspace", "shift+backspace", "ctrl+h":
		e.replace(e.left(), "")
	case "delete", "ctrl+d":
		e.replace(e.right(), "")
	case "ctrl+w", "alt+backspace", "ctrl+backspace":
		e.replace(e.wordLeft(), "")
	case "alt+d":
		e.replace(e.wordRight(), "")
	case "ctrl+u":
		e.replace(e.lineStart(), "")
	case "ctrl+k":
		e.replace(e.lineEnd(), "")
	case "ctrl+j", "alt+enter", "shift+enter":
		e.replace(e.at, "\n")
	default:
		return false
	}
	return true
}
