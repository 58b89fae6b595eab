package files

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzTheQuickSearchFindsWhatRegexpFinds(f *testing.F) {
	const text = "Alpha beta\r\n\nGAMMA-12 caf\xe9 École\n\u212aelvin [Z@`{] 555-0100\nlastName"
	for _, expr := range []string{"", "^$", "beta$", "(?i)gamma|KELVIN", "(?i)école", `\d{3}-\d+`, "a{0,2}x?", "(?i:g)AMMA|last", "caf\ufffd", `[Z@]+`, `a\nb`, `[a-z]{4}[A-Z]\w+`, `\bb.t`, `^.{3}$|^[^a-z]\w+\s`, `\pL{2}ol`, `[é].{3}e`, `[^\s\S]`, `a^*[^\w\W]|\d`} {
		f.Add(expr, text)
		f.Add(expr, strings.ReplaceAll(text, "\u212a", "K"))
	}
	f.Fuzz(func(t *testing.T, expr, text string) {
		p, err := compile(expr, false)
		if err != nil || len(text) > shownBytes {
			return
		}
		want, number := "", 0
		for line := range strings.Lines(text) {
			line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
			if number++; p.re.MatchString(line) {
				want += fmt.Sprintf("f:%d:%s\n", number, line)
			}
		}
		s := newScanner(p)
		s.size = 1 << 20
		if s.search([]byte(text), "f", 1); string(s.out) != want {
			t.Errorf("got %q, want %q", s.out, want)
		}
	})
}
