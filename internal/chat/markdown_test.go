package chat

import (
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/rein/rein/internal/screen"
)

func render(text string, width, step int, color bool) (lines []string) {
	m := markdown{width: width, color: color}
	for piece := range slices.Chunk([]byte(text), step) {
		lines = append(lines, m.add(string(piece))...)
	}
	return append(lines, m.end()...)
}

var samples = map[string]string{
	"# Title":                                                "<1;4mTitle<22;24m",
	"**a** *b* `c_*d*`":                                      "<1ma<22m <3mb<23m <36mc_*d*<39m",
	`snake_case_name, 2 * 3, List<T>, \*`:                    "snake_case_name, 2 * 3,\nList<T>, *",
	"[docs](http://x.test) &#27; a[1]":                       "docs <2m(http://x.test)<22m\n&#27; a[1]",
	"- one two three four five six\n  2. b":                  "• one two three four\n  five six\n  2. b",
	"> quoted words that go on and on":                       "│ quoted words that go\n│ on and on",
	"````go\n\t# *x*\n\n```\n````\n*y*":                      "<2m````go<22m\n<36m    # *x*<39m\n \n<36m```<39m\n<2m````<22m\n<3my<23m",
	"a\r\n\r\n\x1b[2Jb":                                      "a\n\n\\x1b[2Jb",
	"| not | a table |":                                      "| not | a table |",
	"|a|b|\n|-|:-:|\n|x\\|y|one two three four five|\nafter": "a     b\n<2m────────────────────────<22m\nx|y   one two three four\n      five\nafter",
}

func TestMarkdownIsRendered(t *testing.T) {
	for text, want := range samples {
		if got := strings.ReplaceAll(strings.Join(render(text, 24, 1000, true), "\n"), "\x1b[", "<"); got != want {
			t.Errorf("%q gives\n%s\nwant\n%s", text, got, want)
		}
	}
}

func FuzzMarkdownIsSafeAndTheSameHoweverItIsCut(f *testing.F) {
	for text := range samples {
		f.Add(text, uint8(20), uint8(0))
	}
	f.Fuzz(func(t *testing.T, text string, width, step uint8) {
		for _, color := range []bool{false, true} {
			whole := render(text, 9+int(width), len(text)+1, color)
			if cut := render(text, 9+int(width), 1+int(step), color); !slices.Equal(cut, whole) {
				t.Fatalf("in pieces %q, whole %q", cut, whole)
			}
			m := markdown{width: 9 + int(width), color: color}
			m.add(text)
			for _, line := range append(whole, m.unfinished()...) {
				if color {
					line = pattern("\x1b\\[[0-9;]+m")().ReplaceAllString(line, "")
				}
				if screen.Escape(line) != line || ansi.Strip(line) != line || strings.Contains(line, "\n") {
					t.Fatalf("%q could act on the terminal", line)
				}
			}
		}
	})
}

func BenchmarkMarkdown(b *testing.B) {
	text := strings.Repeat("Some **bold** words and `code` in a line that is long enough to be wrapped once or twice.\n", 1000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		render(text, 60, 8, true)
	}
}
